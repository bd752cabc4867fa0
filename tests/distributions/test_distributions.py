import copy
import importlib
import pickle

import numpy as np
import pytest
import torch

import tensorlab
from tests.support.oracle import assert_same


class Maker:
    """Makes the same float64 parameters in either library, and remembers them."""

    def __init__(self, lib, device="cpu"):
        self.lib, self.device, self.leaves = lib, device, []

    def real(self, *shape):
        values = np.random.default_rng(len(self.leaves)).normal(size=shape or (2, 3))
        self.leaves.append(self.lib.tensor(values, device=self.device, requires_grad=True))
        return self.leaves[-1]

    def positive(self, *shape):
        return self.real(*shape).exp() + 0.4

    def unit(self, *shape):
        return self.real(*shape).sigmoid()

    def definite(self, *batch):
        factor = self.real(*batch, 3, 5)
        return factor @ factor.mT


FAMILIES = {
    "Normal": lambda d, m: d.Normal(m.real(), m.positive(3)),
    "Laplace": lambda d, m: d.Laplace(m.real(), m.positive()),
    "Cauchy": lambda d, m: d.Cauchy(m.real(), 2.0),
    "Gumbel": lambda d, m: d.Gumbel(m.real(), m.positive()),
    "StudentT": lambda d, m: d.StudentT(m.positive(), m.real(), m.positive()),
    "Uniform": lambda d, m: d.Uniform(-m.positive(), m.positive()),
    "Exponential": lambda d, m: d.Exponential(m.positive()),
    "Gamma": lambda d, m: d.Gamma(m.positive(), m.positive(3)),
    "Chi2": lambda d, m: d.Chi2(m.positive()),
    "FisherSnedecor": lambda d, m: d.FisherSnedecor(m.positive() + 1, 3 * m.positive()),
    "Beta": lambda d, m: d.Beta(m.positive(), m.positive()),
    "Dirichlet": lambda d, m: d.Dirichlet(m.positive()),
    "Bernoulli": lambda d, m: d.Bernoulli(m.unit()),
    "Bernoulli logits": lambda d, m: d.Bernoulli(logits=m.real()),
    "Geometric": lambda d, m: d.Geometric(m.unit()),
    "Binomial": lambda d, m: d.Binomial(7, logits=m.real()),
    "NegativeBinomial": lambda d, m: d.NegativeBinomial(m.positive(), m.unit()),
    "Poisson": lambda d, m: d.Poisson(m.positive()),
    "Categorical": lambda d, m: d.Categorical(m.positive()),
    "Categorical logits": lambda d, m: d.Categorical(logits=m.real(4)),
    "OneHotCategorical": lambda d, m: d.OneHotCategorical(logits=m.real()),
    "straight through": lambda d, m: d.OneHotCategoricalStraightThrough(m.positive()),
    "Multinomial": lambda d, m: d.Multinomial(5, m.positive()),
    "RelaxedBernoulli": lambda d, m: d.RelaxedBernoulli(m.positive(1)[0], m.unit()),
    "relaxed one-hot": lambda d, m: d.RelaxedOneHotCategorical(m.positive(1)[0], logits=m.real()),
    "LogNormal": lambda d, m: d.LogNormal(m.real(), m.positive()),
    "Pareto": lambda d, m: d.Pareto(m.positive(), 2 * m.positive()),
    "Weibull": lambda d, m: d.Weibull(m.positive(), m.positive()),
    "InverseGamma": lambda d, m: d.InverseGamma(2 * m.positive(), m.positive()),
    "HalfNormal": lambda d, m: d.HalfNormal(m.positive()),
    "HalfCauchy": lambda d, m: d.HalfCauchy(m.positive()),
    "covariance": lambda d, m: d.MultivariateNormal(m.real(), m.definite()),
    "precision": lambda d, m: d.MultivariateNormal(m.real(3), precision_matrix=m.definite(2)),
    "factor": lambda d, m: d.MultivariateNormal(m.real(), scale_tril=m.positive(3, 3).tril()),
    "low rank": lambda d, m: d.LowRankMultivariateNormal(m.real(), m.real(3, 2), m.positive(3)),
    "Independent": lambda d, m: d.Independent(d.Normal(m.real(), m.positive()), 1),
    "mixture": lambda d, m: d.MixtureSameFamily(d.Categorical(m.unit()), d.Normal(m.real(), 1)),
    "vector mixture": lambda d, m: d.MixtureSameFamily(
        d.Categorical(m.unit(2)), d.MultivariateNormal(m.real(), m.definite())
    ),
    "squashed": lambda d, m: d.TransformedDistribution(
        d.Normal(m.real(3), 1), [d.TanhTransform(cache_size=1), d.AffineTransform(m.real(), -2.0)]
    ),
    "simplex": lambda d, m: d.TransformedDistribution(
        d.Normal(m.real(), 1), [d.SoftplusTransform(), d.StickBreakingTransform()]
    ),
    "reshaped": lambda d, m: d.TransformedDistribution(
        d.Normal(m.real(), 1), [d.ReshapeTransform((2, 3), (6,)), d.SigmoidTransform().inv.inv]
    ),
}
# Their draws are by rejection or have an approximate gradient, so they are compared by moments.
OWN_DRAWS = [
    "StudentT",
    "Gamma",
    "Chi2",
    "FisherSnedecor",
    "Beta",
    "Dirichlet",
    "Binomial",
    "NegativeBinomial",
    "Poisson",
    "InverseGamma",
]
PROPERTIES = "mean mode variance stddev probs logits covariance_matrix precision_matrix scale_tril"


def agree(run, tolerance=1e-6):
    """`run` gives the same tensors in both libraries, with the same gradients."""
    results = []
    for lib in (tensorlab, torch):
        lib.manual_seed(0)
        values = run(lib.distributions, maker := Maker(lib))
        total = sum(each.sin().sum() for each in values if each.requires_grad)
        grads = (
            lib.autograd.grad(total, maker.leaves, materialize_grads=True)
            if lib.is_tensor(total)
            else ()
        )
        results.append([values, [each.requires_grad for each in values], grads])
    assert_same(*results, tolerance)


def answers(distribution, value):
    questions = {
        name: lambda name=name: getattr(distribution, name, None) for name in PROPERTIES.split()
    }
    questions |= {
        "entropy": distribution.entropy,
        "enumerate_support": distribution.enumerate_support,
        "cdf": lambda: distribution.cdf(value),
        "icdf": lambda: distribution.icdf(value.double().sin().abs() * 0.9 + 0.01),
    }
    found = {}
    for name, ask in questions.items():
        try:
            found[name] = ask()
        except (NotImplementedError, AttributeError):
            found[name] = None
    return found


@pytest.mark.parametrize("expanded", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_densities_and_moments(name, expanded):
    def make(d, m):
        made = FAMILIES[name](d, m)
        return made.expand((4, *made.batch_shape)) if expanded else made

    torch.manual_seed(1)
    ours, theirs = (make(lib.distributions, Maker(lib)) for lib in (tensorlab, torch))
    drawn = theirs.sample((5,))
    assert (ours.batch_shape, ours.event_shape) == (theirs.batch_shape, theirs.event_shape)
    assert (ours.has_rsample, ours.sample((5,)).shape) == (theirs.has_rsample, drawn.shape)
    agree(lambda d, m: [make(d, m).log_prob(m.lib.tensor(drawn.numpy()))])
    got = answers(ours, tensorlab.tensor(drawn.numpy()))
    for question, want in answers(theirs, drawn).items():
        if want is not None and not (name.lower().startswith("relaxed") and "cdf" in question):
            assert got[question] is not None, question
            assert_same(got[question], want, 1e-5)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in OWN_DRAWS])
def test_draws_are_pytorchs(name):
    def run(d, m):
        made = FAMILIES[name](d, m)
        return [
            made.sample(),
            made.sample((4, 5)),
            *([made.rsample((7,))] if made.has_rsample else []),
        ]

    agree(run)


@pytest.mark.parametrize("name", OWN_DRAWS)
def test_other_draws_have_pytorchs_moments_and_mean_gradient(name):
    results = []
    for lib in (tensorlab, torch):
        lib.manual_seed(0)
        made = FAMILIES[name](lib.distributions, maker := Maker(lib))
        bounded = (made.rsample if made.has_rsample else made.sample)((6000,)).atan()
        results.append([bounded.mean(0), bounded.std(0)])
        if made.has_rsample:
            results[-1] += lib.autograd.grad(bounded.square().mean(0).sum(), maker.leaves)
    assert_same(*results, 0.05)


ALIKE = """
    Normal Laplace Cauchy Gumbel Uniform Exponential Gamma Beta Dirichlet Bernoulli Geometric
    Binomial Poisson Categorical OneHotCategorical LogNormal Pareto InverseGamma HalfNormal
    Independent
"""
PAIRS = [(name, name) for name in ALIKE.split()]
PAIRS += [
    (name, "Normal") for name in ("Beta", "Exponential", "Gamma", "Gumbel", "Laplace", "Uniform")
]
PAIRS += [
    ("Normal", "Laplace"),
    ("Gamma", "Exponential"),
    ("Exponential", "Chi2"),
    ("covariance", "precision"),
    ("low rank", "factor"),
    ("precision", "low rank"),
]


@pytest.mark.parametrize(("p", "q"), PAIRS)
def test_divergences(p, q):
    def run(d, m):
        found = d.kl_divergence(FAMILIES[p](d, m), FAMILIES[q](d, m))
        return [found.clamp(max=1e6)]

    agree(run)


def test_the_nearest_registered_formula_is_used():
    d = tensorlab.distributions

    class Own(d.Normal):
        pass

    assert d.kl_divergence(Own(0, 1), Own(2, 1)) == 2
    d.register_kl(Own, d.Normal)(lambda p, q: "own")
    assert d.kl_divergence(Own(0, 1), Own(2, 1)) == "own"
    with pytest.raises(NotImplementedError, match="register_kl"):
        d.kl_divergence(d.Poisson(1), Own(0, 1))


@pytest.mark.parametrize(
    "constraint",
    [
        lambda c: c.real_vector,
        lambda c: c.greater_than(2),
        lambda c: c.less_than(1),
        lambda c: c.interval(-1, 3),
        lambda c: c.simplex,
    ],
)
def test_transforms_onto_constraints(constraint):
    def run(d, m):
        x, wanted = m.real(), constraint(d.constraints)
        onto = d.biject_to(wanted)
        y = onto(x)
        return [
            y,
            wanted.check(y),
            onto.inv(y),
            onto.log_abs_det_jacobian(x, y),
            d.transform_to(wanted)(x),
        ]

    agree(run)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda d, t: d.Normal(0, -1),
        lambda d, t: d.Normal(t([float("nan")]), 1),
        lambda d, t: d.Normal([0], 1),
        lambda d, t: d.Uniform(2, 1),
        lambda d, t: d.Bernoulli(),
        lambda d, t: d.Geometric(0.0),
        lambda d, t: d.Categorical(t([-1.0, 2.0])),
        lambda d, t: d.Categorical(t([1.0, 2.0])).log_prob(t(2)),
        lambda d, t: d.Poisson(1.0).log_prob(t(0.5)),
        lambda d, t: d.Normal(t([0.0, 1.0]), 1).log_prob(t([1.0, 2.0, 3.0])),
        lambda d, t: d.Dirichlet(t([1.0, 1.0])).log_prob(t([1.0])),
        lambda d, t: d.MultivariateNormal(t([0.0, 0.0]), t([[1.0, 2.0], [2.0, 1.0]])),
    ],
)
@pytest.mark.parametrize("lib", [tensorlab, torch])
def test_bad_arguments_are_refused(mistake, lib):
    with pytest.raises(ValueError, match=r"\w"):
        mistake(lib.distributions, lib.tensor)


def test_validation_can_be_switched_off():
    assert tensorlab.distributions.Normal(0, -1, validate_args=False).entropy().isnan()


@pytest.mark.parametrize("name", FAMILIES)
def test_everything_stays_on_the_parameters_gpu(name, gpus):
    made = FAMILIES[name](tensorlab.distributions, Maker(tensorlab, "cuda:1"))
    assert str(made.log_prob(made.sample((2,))).device) == "cuda:1"


def test_families_have_their_modules_and_survive_copying():
    made = importlib.import_module("tensorlab.distributions.log_normal").LogNormal(0, 2)
    for twin in (copy.deepcopy(made), pickle.loads(pickle.dumps(made))):
        assert repr(twin) == "LogNormal(loc: 0.0, scale: 2.0)"


def a_transform_that_is_a_module(lib, D):
    class Scaled(D.Transform, lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = lib.nn.Parameter(lib.ones(1))

        def __hash__(self):
            return id(self)

    return list(Scaled().parameters())


def a_subclass_with_its_own_expand(lib, D):
    class Squashed(D.TransformedDistribution):
        def __init__(self, loc):
            self.loc = loc
            super().__init__(D.Normal(loc, 1.0), D.TanhTransform())

        def expand(self, batch_shape, _instance=None):
            new = self._get_checked_instance(Squashed, _instance)
            new.loc = self.loc.expand(batch_shape)
            return super().expand(batch_shape, _instance=new)

    wider = Squashed(lib.zeros(2)).expand((3, 2))
    return wider.loc, wider.log_prob(lib.tensor(0.5))


def a_mixtures_support(lib, D):
    parts = D.Uniform(lib.tensor([0.0, 1.0]), lib.tensor([2.0, 3.0]))
    mixture = D.MixtureSameFamily(D.Categorical(lib.ones(2)), parts)
    return mixture.support.check(lib.tensor([1.5, 1.2, 0.5]))


def a_cached_inverse(lib, D):
    inverse, value = D.TanhTransform().inv.with_cache(), lib.tensor(0.5)
    return inverse.inv(inverse(value)) is value


def transforms_of_different_events(lib, D):
    return D.IndependentTransform(D.ExpTransform(), 1) == D.IndependentTransform(
        D.ExpTransform(), 2
    )


@pytest.mark.parametrize(
    "idiom",
    [
        a_transform_that_is_a_module,
        a_subclass_with_its_own_expand,
        a_mixtures_support,
        a_cached_inverse,
        transforms_of_different_events,
    ],
)
def test_idioms_agree_with_pytorch(idiom):
    assert_same(*(idiom(lib, lib.distributions) for lib in (tensorlab, torch)))

"""The CPU's stream against PyTorch's, and every device's against the distributions themselves."""

import copy
import pickle

import numpy as np
import pytest
import scipy.stats
import torch

import tensorlab
from tests.support.oracle import assert_same

SAMPLES = 4000


@pytest.fixture(autouse=True)
def _generators_restored():
    with tensorlab.random.fork_rng(devices=[]), torch.random.fork_rng(devices=[]):
        yield


def drawn(lib, expression):
    """The result, and a number that shows how far the stream has moved."""
    lib.manual_seed(2**40 + 5)
    return eval(expression, {"lib": lib}), lib.randint(2**62, (1,))


@pytest.mark.parametrize(
    "expression",
    [
        "lib.rand(5,7)",
        "lib.rand(9,dtype=lib.float64)",
        "lib.rand(900,dtype=lib.bfloat16)",
        "lib.rand(3,dtype=lib.complex64)",
        "lib.empty(300).uniform_(-.3,.7)",
        "lib.empty(3,5).t().uniform_()",
        "lib.randint(-3,10,(9,))",
        "lib.randint(2**28-1,(9,))",
        "lib.randint(2**28,(9,))",
        "[lib.empty(5,dtype=d).random_()for(d)in(lib.int64,lib.int32,lib.uint8,lib.float32,lib.bool)]",
        "lib.empty(5).random_(3,9)",
        "lib.randint_like(lib.empty(4),7)",
        "[lib.randperm(n)for(n)in(range(40))]",
        "lib.randperm(5000)",
        "lib.empty(99).bernoulli_(.3)",
        "lib.bernoulli(lib.rand(99))",
        "lib.empty(9,9).bernoulli_(lib.rand(9))",
        "lib.empty(9).geometric_(.2)",
        "lib.rand(5,9).multinomial(1)",
        "lib.rand(5,9).multinomial(4)",
        "lib.rand(5,9).multinomial(20,True)",
        "lib.rand(9,generator=lib.Generator())",
        "lib.rand(2,generator=lib.Generator().manual_seed(-1))",
    ],
)
def test_exactly_pytorchs_numbers(expression):
    assert_same(drawn(tensorlab, expression), drawn(torch, expression), 1e-30)


@pytest.mark.parametrize(
    "expression",
    [
        "[lib.randn(n)for(n)in(0,1,5,0,2,16,37,1000)]",
        "lib.randn(37,dtype=lib.float64)",
        "lib.randn(37,dtype=lib.float16)",
        "lib.randn(9,dtype=lib.complex64)",
        "lib.randn_like(lib.ones(4,5))",
        "lib.empty(6,5).t().normal_(1,2)",
        "lib.normal(lib.arange(20.),2.)",
        "lib.normal(1.,lib.ones(3))",
        "lib.normal(2,3,(4,))",
        "lib.empty(9).exponential_(2)",
        "lib.empty(9).cauchy_(1,2)",
        "lib.empty(20).log_normal_()",
    ],
)
def test_pytorchs_numbers_to_rounding(expression):
    assert_same(drawn(tensorlab, expression), drawn(torch, expression))


@pytest.mark.parametrize(("source", "target"), [(torch, tensorlab), (tensorlab, torch)])
@pytest.mark.parametrize("count", [0, 3, 700])
def test_the_cpu_state_crosses_to_and_from_pytorch(source, target, count):
    source.manual_seed(11)
    source.randn(count)
    target.set_rng_state(target.tensor(source.get_rng_state().numpy()))
    assert target.initial_seed() == 11
    assert_same(tensorlab.randn(3), torch.randn(3))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_generator_is_saved_restored_and_copied(gpus, device):
    def draw(generator):
        return tensorlab.randn(5, device=device, generator=generator).tolist()

    generator = tensorlab.Generator(device).manual_seed(3)
    earlier, state = draw(generator), generator.get_state()
    twins = [
        pickle.loads(pickle.dumps(generator)),
        copy.deepcopy(generator),
        generator.clone_state(),
    ]
    later = draw(generator)
    with pytest.raises(RuntimeError, match="wrong size"):
        generator.set_state(state[:8])
    assert later != earlier
    assert [draw(each) for each in (*twins, generator.set_state(state))] == [later] * 4


def test_each_gpu_has_a_stream_of_its_own(gpus):
    tensorlab.manual_seed(1)
    first, second = (tensorlab.rand(4, device="cuda:0").tolist() for _ in range(2))
    with tensorlab.random.fork_rng():
        assert tensorlab.rand(4, device="cuda:1").tolist() == first != second
    assert tensorlab.rand(4, device="cuda:1").tolist() == first
    torch.manual_seed(1)
    assert tensorlab.rand(4).tolist() == torch.rand(4).tolist()
    with pytest.raises(RuntimeError, match="Expected a 'cuda' device type for generator"):
        tensorlab.rand(1, device="cuda", generator=tensorlab.Generator())


CONTINUOUS = {
    "uniform": (lambda x: x.uniform_(1, 3), scipy.stats.uniform(1, 2)),
    "normal": (lambda x: x.normal_(1, 3), scipy.stats.norm(1, 3)),
    "exponential": (lambda x: x.exponential_(4), scipy.stats.expon(scale=0.25)),
    "small gamma": (lambda x: tensorlab._standard_gamma(x * 0.3), scipy.stats.gamma(0.3)),
    "large gamma": (lambda x: tensorlab._standard_gamma(x * 50), scipy.stats.gamma(50)),
    "dirichlet": (
        lambda x: tensorlab._sample_dirichlet(tensorlab.stack([2 * x, 5 * x], 1))[:, 0],
        scipy.stats.beta(2, 5),
    ),
}
DISCRETE = {
    "random": (lambda x: x.random_(-2, 5), scipy.stats.randint(-2, 5)),
    "bernoulli": (lambda x: x.bernoulli_(0.2), scipy.stats.bernoulli(0.2)),
    "small poisson": (lambda x: tensorlab.poisson(x * 0.7), scipy.stats.poisson(0.7)),
    "large poisson": (lambda x: tensorlab.poisson(x * 900), scipy.stats.poisson(900)),
    "binomial": (lambda x: tensorlab.binomial(x * 9, x * 0.8), scipy.stats.binom(9, 0.8)),
    "multinomial": (lambda x: x[:5].multinomial(SAMPLES, True), scipy.stats.randint(0, 5)),
    "randperm": (
        lambda x: tensorlab.randperm(SAMPLES * 9, device=x.device)[:SAMPLES],
        scipy.stats.randint(0, SAMPLES * 9),
    ),
}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", CONTINUOUS | DISCRETE)
def test_samples_follow_their_distribution(gpus, name, device):
    draw, law = (CONTINUOUS | DISCRETE)[name]
    tensorlab.manual_seed(0)
    values = draw(tensorlab.ones(SAMPLES, device=device)).cpu().numpy()
    levels = law.cdf(values)
    if name in DISCRETE:  # Spreading each step of the distribution function makes them uniform.
        levels -= np.random.default_rng(0).random(SAMPLES) * law.pmf(values)
    assert scipy.stats.kstest(levels, "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(levels[1:], levels[:-1])[0, 1]) < 4 / SAMPLES**0.5


def test_a_gamma_sample_has_the_slope_of_its_quantile():
    tensorlab.manual_seed(0)
    shapes = tensorlab.tensor([0.1, 1, 7, 300] * 5, dtype=tensorlab.float64, requires_grad=True)
    samples = tensorlab._standard_gamma(shapes)
    samples.sum().backward()
    a = shapes.detach().numpy()
    levels = scipy.stats.gamma.cdf(samples.detach().numpy(), a)
    above, below = (scipy.stats.gamma.ppf(levels, a * factor) for factor in (1.00001, 0.99999))
    np.testing.assert_allclose(shapes.grad.numpy(), (above - below) / (2e-5 * a), rtol=1e-4)


def test_meta_tensors_draw_nothing():
    before = tensorlab.get_rng_state()
    assert tensorlab.randn(10**6, 10**6, device="meta").uniform_().shape == (10**6, 10**6)
    assert tensorlab.equal(before, tensorlab.get_rng_state())

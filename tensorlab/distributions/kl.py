"""Kullback-Leibler divergences that have a closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorlab
from tensorlab._tensor import Tensor
from tensorlab.distributions._choices import Categorical, OneHotCategorical, Weighted
from tensorlab.distributions._compound import Independent, TransformedDistribution
from tensorlab.distributions._counts import Bernoulli, Binomial, Geometric, Poisson, Trials
from tensorlab.distributions._derived import HalfNormal, Pareto
from tensorlab.distributions._gammas import EULER, Beta, Dirichlet, Exponential, Gamma, log_beta
from tensorlab.distributions._located import HALF_LOG_TAU, Cauchy, Gumbel, Laplace, Normal, Uniform
from tensorlab.distributions._multivariate import Gaussian, half_log_det, whitened_square
from tensorlab.distributions.distribution import Distribution
from tensorlab.distributions.utils import _sum_rightmost

__all__ = ["kl_divergence", "register_kl"]

Formula = Callable[[Any, Any], Tensor]
_formulas: dict[tuple[type, type], Formula] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    """Decorate the formula for two classes and their subclasses."""
    for each in (type_p, type_q):
        if not (isinstance(each, type) and issubclass(each, Distribution)):
            raise TypeError(f"Expected a Distribution subclass but got {each!r}")

    def register(formula: Formula) -> Formula:
        _formulas[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under `p` of `log p - log q`, by the formula for the nearest classes."""
    for type_p in type(p).__mro__:
        for type_q in type(q).__mro__:
            if (formula := _formulas.get((type_p, type_q))) is not None:
                return formula(p, q)
    raise _unknown(p, q)


def _unknown(p: Distribution, q: Distribution) -> NotImplementedError:
    return NotImplementedError(
        f"No KL(p || q) is implemented for {p} and {q}. Add one with register_kl, or estimate it "
        "from draws as p.log_prob(x) - q.log_prob(x)."
    )


def _weighed(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """`p * log_ratio`, which is 0 where `p` is, and otherwise infinite where `q` is 0."""
    return (p * log_ratio).masked_fill(q == 0, math.inf).masked_fill(p == 0, 0)


@register_kl(Bernoulli, Bernoulli)
def _trials(p: Trials, q: Trials) -> Tensor:
    log_sigmoid = tensorlab.nn.functional.logsigmoid
    success = _weighed(p.probs, q.probs, log_sigmoid(p.logits) - log_sigmoid(q.logits))
    return success + _weighed(
        1 - p.probs, 1 - q.probs, log_sigmoid(-p.logits) - log_sigmoid(-q.logits)
    )


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise _unknown(p, q)
    return (p.total_count * _trials(p, q)).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _trials(p, q) / p.probs


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return p.rate * (p.rate.log() - q.rate.log()) - p.rate + q.rate


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categories(p: Weighted, q: Weighted) -> Tensor:
    return _weighed(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = (p.scale / q.scale) ** 2
    return 0.5 * (ratio + ((p.loc - q.loc) / q.scale) ** 2 - 1 - ratio.log())


@register_kl(Beta, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Gumbel, Normal)
@register_kl(Laplace, Normal)
@register_kl(Uniform, Normal)
def _from_two_moments(p: Distribution, q: Normal) -> Tensor:
    spread = (p.variance + (p.mean - q.loc) ** 2) / (2 * q.variance)
    return spread + q.scale.log() + HALF_LOG_TAU - p.entropy()


@register_kl(HalfNormal, HalfNormal)
def _half_normals(p: HalfNormal, q: HalfNormal) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    gap, ratio = (p.loc - q.loc).abs(), p.scale / q.scale
    return gap / q.scale + ratio * (-gap / p.scale).exp() - ratio.log() - 1


@register_kl(Normal, Laplace)
def _normal_laplace(p: Normal, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    distance = p.scale * math.sqrt(2) * ((-(gap**2)).exp() / math.sqrt(math.pi) + gap * gap.erf())
    return distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale + q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale)).log()


@register_kl(Gumbel, Gumbel)
def _gumbels(p: Gumbel, q: Gumbel) -> Tensor:
    tail = ((q.loc - p.loc) / q.scale + (1 + p.scale / q.scale).lgamma()).exp()
    return (q.scale / p.scale).log() + (p.mean - q.loc) / q.scale + tail - 1 - EULER


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((q.low > p.low) | (q.high < p.high), math.inf)


@register_kl(Pareto, Pareto)
def _paretos(p: Pareto, q: Pareto) -> Tensor:
    finite = q.alpha * (p.scale / q.scale).log() + kl_divergence(p.base_dist, q.base_dist)
    return finite.masked_fill(p.scale < q.scale, math.inf)


def _shape_of(wait: Gamma | Exponential) -> Tensor:
    return wait.concentration if isinstance(wait, Gamma) else tensorlab.ones_like(wait.rate)


@register_kl(Exponential, Exponential)
@register_kl(Exponential, Gamma)
@register_kl(Gamma, Exponential)
@register_kl(Gamma, Gamma)
def _waits(p: Gamma | Exponential, q: Gamma | Exponential) -> Tensor:
    a, b, ratio = _shape_of(p), _shape_of(q), q.rate / p.rate
    return (a - b) * a.digamma() + b.lgamma() - a.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    pull = ((p.concentration - q.concentration) * p._mean_log()).sum(-1)
    return pull + log_beta(q.concentration) - log_beta(p.concentration)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(Gaussian, Gaussian)
def _gaussians(p: Gaussian, q: Gaussian) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"the events differ in shape: {p.event_shape} and {q.event_shape}")
    ours, theirs = p._factor(), q._factor()
    trace = tensorlab.linalg.solve_triangular(theirs, ours, upper=False).square().sum((-2, -1))
    spread = trace + whitened_square(theirs, q.loc - p.loc) - p.event_shape[0]
    return half_log_det(theirs) - half_log_det(ours) + spread / 2


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _unknown(p, q)
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed_alike(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _unknown(p, q)
    return kl_divergence(p.base_dist, q.base_dist)

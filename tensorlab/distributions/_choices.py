"""Distributions over a set of categories."""

# `arg_constraints` is no ClassVar, since a subclass may make it a property.
# ruff: noqa: RUF012

from __future__ import annotations

import math

import tensorlab
from tensorlab._tensor import Tensor
from tensorlab.distributions import constraints
from tensorlab.distributions._counts import Binomial, Trials, one_of
from tensorlab.distributions.distribution import Distribution, Sizes
from tensorlab.distributions.transforms import SigmoidTransform
from tensorlab.distributions.utils import (
    Parameter,
    clamp_probs,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)
from tensorlab.nn import functional


class Weighted(Distribution):
    """Has weights along the last dimension, given as `probs` or `logits` and then normalised."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _event_dims = 1

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        ((name, weights),) = one_of(probs, logits).items()
        if not isinstance(weights, Tensor) or weights.ndim < 1:
            raise ValueError(f"`{name}` must be a Tensor that is at least one-dimensional")
        if probs is None:
            self.logits = weights - weights.logsumexp(-1, keepdim=True)
        else:
            self.probs = weights / weights.sum(-1, keepdim=True)
        self._num_events = weights.shape[-1]
        super().__init__(weights.shape[:-1], [self._num_events] * self._event_dims, validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    @property
    def param_shape(self) -> tensorlab.Size:
        """The shape of `probs` and `logits`."""
        return tensorlab.Size((*self.batch_shape, self._num_events))

    def _draw(self, sample_shape: Sizes) -> Tensor:
        rows = self.probs.detach().reshape(-1, self._num_events)
        drawn = tensorlab.multinomial(rows, math.prod(sample_shape), True)
        return drawn.T.reshape((*sample_shape, *self.batch_shape))

    def _log_weight(self, index: Tensor) -> Tensor:
        index, logits = tensorlab.broadcast_tensors(index.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)

    def _entropy(self) -> Tensor:
        finite = self.logits.clamp(min=tensorlab.finfo(self.logits.dtype).min)
        return -(finite * self.probs).sum(-1)


class Categorical(Weighted):
    """The index of one category."""

    has_enumerate_support = True
    _event_dims = 0

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self.probs.new_full(self.batch_shape, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._draw(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_weight(self._checked(value))

    def entropy(self) -> Tensor:
        return self._entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(
            tensorlab.arange(self._num_events, device=self.probs.device), expand
        )


class OneHotCategorical(Weighted):
    """One category, as a vector with a single 1."""

    support = constraints.one_hot
    has_enumerate_support = True

    def _marked(self, index: Tensor) -> Tensor:
        return functional.one_hot(index, self._num_events).type_as(self.probs)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._marked(self.probs.argmax(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._marked(self._draw(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_weight(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self.probs.new_ones(self._num_events).diag(), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A one-hot draw whose gradient goes to `probs`, as if it were they."""

    has_rsample = True

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(Weighted):
    """How often each category comes up in `total_count` draws."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("inhomogeneous total_count is not supported: give an int")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        drawn = self._draw((self.total_count, *sample_shape)).movedim(0, -1)
        return self.probs.new_zeros(self._extended_shape(sample_shape)).scatter_add_(
            -1, drawn, self.probs.new_ones(drawn.shape)
        )

    def log_prob(self, value: Tensor) -> Tensor:
        ways = (self._checked(value).sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        return ways + (value * self.logits.where((value != 0) | self.logits.isfinite(), 0)).sum(-1)

    def entropy(self) -> Tensor:
        marginals = Binomial(self.total_count, self.probs, validate_args=False)
        counts = marginals.enumerate_support(expand=False)
        repeats = (marginals.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._entropy() - math.lgamma(self.total_count + 1) + repeats


class RelaxedOneHotCategorical(Weighted):
    """The Gumbel-softmax: nearer to one-hot the lower the `temperature`."""

    support = constraints.simplex
    has_rsample = True

    def __init__(
        self,
        temperature: Parameter,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = tensorlab.as_tensor(temperature, self.logits.dtype)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        even = clamp_probs(self.logits.new_empty(self._extended_shape(sample_shape)).uniform_())
        return ((self.logits - (-even.log()).log()) / self.temperature).softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        logs, count = self._checked(value).log(), self._num_events
        scores = (self.logits - logs * self.temperature).log_softmax(-1)
        return (scores - logs).sum(-1) + math.lgamma(count) + (count - 1) * self.temperature.log()


class RelaxedBernoulli(Trials):
    """A number between 0 and 1, nearer to one of them the lower the `temperature`."""

    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        temperature: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = tensorlab.as_tensor(temperature, self.logits.dtype)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        noise = probs_to_logits(
            self.logits.new_empty(self._extended_shape(sample_shape)).uniform_(), is_binary=True
        )
        return SigmoidTransform()((self.logits + noise) / self.temperature)

    def log_prob(self, value: Tensor) -> Tensor:
        odds = SigmoidTransform().inv(self._checked(value))
        gap = self.logits - odds * self.temperature
        stretch = SigmoidTransform().log_abs_det_jacobian(odds, value)
        return self.temperature.log() + gap - 2 * functional.softplus(gap) - stretch

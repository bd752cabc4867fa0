"""Distributions made of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorlab
from tensorlab._tensor import Tensor
from tensorlab.distributions import constraints
from tensorlab.distributions._choices import Categorical
from tensorlab.distributions.distribution import Distribution, Sizes
from tensorlab.distributions.transforms import ComposeTransform, Transform
from tensorlab.distributions.utils import _sum_rightmost


class Independent(Distribution):
    """Counts a distribution's last batch dimensions as part of one event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        kept = len(base_distribution.batch_shape) - reinterpreted_batch_ndims
        if kept < 0 or reinterpreted_batch_ndims < 0:
            raise ValueError(
                f"cannot reinterpret {reinterpreted_batch_ndims} dimensions of the batch shape "
                f"{list(base_distribution.batch_shape)}"
            )
        self.base_dist, self.reinterpreted_batch_ndims = (
            base_distribution,
            reinterpreted_batch_ndims,
        )
        self.has_rsample = base_distribution.has_rsample
        shape = base_distribution._extended_shape()
        super().__init__(shape[:kept], shape[kept:], validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class _InEveryComponent(constraints.Constraint):
    def __init__(self, base_constraint: constraints.Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)


class MixtureSameFamily(Distribution):
    """Picks one of the components along their last batch dimension, and draws from that."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(mixture_distribution, Categorical):
            raise ValueError("mixture_distribution must be a Categorical")
        shape = component_distribution.batch_shape
        if shape[-1:] != mixture_distribution.param_shape[-1:]:
            raise ValueError(
                f"weights of shape {list(mixture_distribution.param_shape)} do not match "
                f"components of batch shape {list(shape)}"
            )
        self.mixture_distribution = mixture_distribution.expand(shape[:-1])
        self.component_distribution = component_distribution
        super().__init__(shape[:-1], component_distribution.event_shape, validate_args)
        self._axis = -1 - len(self.event_shape)

    def _averaged(self, values: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        return (weights.reshape(*weights.shape, *[1] * len(self.event_shape)) * values).sum(
            self._axis
        )

    @property
    def support(self) -> constraints.Constraint:
        return _InEveryComponent(self.component_distribution.support)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._averaged(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)) ** 2)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        chosen = self.mixture_distribution.sample(sample_shape)
        drawn = self.component_distribution.sample(sample_shape)
        index = chosen.reshape((*chosen.shape, *[1] * -self._axis))
        return drawn.take_along_dim(index, self._axis).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._averaged(self.component_distribution.cdf(value.unsqueeze(self._axis)))


class TransformedDistribution(Distribution):
    """A distribution's draws, passed through transforms."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms: list[Any] = (
            list(transforms) if isinstance(transforms, (list, tuple)) else [transforms]
        )
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError("transforms must be a Transform or a list of Transforms")
        base, whole = base_distribution, self._whole()
        needed, before = whole.domain.event_dim, base._extended_shape()
        if len(before) < needed:
            raise ValueError(
                f"the transforms need {needed} dimensions, but draws have shape {list(before)}"
            )
        after = whole.forward_shape(before)
        if (widened := whole.inverse_shape(after)) != before:
            base = base.expand(widened[: len(widened) - len(base.event_shape)])
        if needed > len(base.event_shape):
            base = Independent(base, needed - len(base.event_shape))
        self.base_dist, self.has_rsample = base, base.has_rsample
        kept = len(after) - (len(base.event_shape) + whole.codomain.event_dim - needed)
        super().__init__(after[:kept], after[kept:], validate_args)

    def _whole(self) -> Transform:
        return ComposeTransform(self.transforms)

    @property
    def support(self) -> constraints.Constraint:
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        extra = len(self.event_shape) - last.event_dim
        return constraints.independent(last, extra) if extra > 0 else last

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        with tensorlab.no_grad():
            return self._whole()(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._whole()(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        after, event_dim = self._checked(value), len(self.event_shape)
        stretch: Any = 0
        for transform in reversed(self.transforms):
            before, spare = transform.inv(after), event_dim - transform.codomain.event_dim
            stretch = stretch + _sum_rightmost(transform.log_abs_det_jacobian(before, after), spare)
            after, event_dim = before, spare + transform.domain.event_dim
        return self.base_dist.log_prob(after) - stretch

    def _oriented(self, chance: Tensor) -> Tensor:
        sign = self._whole().sign
        return chance if isinstance(sign, int) and sign == 1 else sign * (chance - 0.5) + 0.5

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(self._whole().inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._whole()(self.base_dist.icdf(self._oriented(value)))

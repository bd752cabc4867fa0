"""Distributions of successes and counts."""

# `arg_constraints` is no ClassVar, since a subclass may make it a property.
# ruff: noqa: RUF012

from __future__ import annotations

import math
from typing import Any

import tensorlab
from tensorlab._tensor import Tensor
from tensorlab.distributions import constraints
from tensorlab.distributions.distribution import Distribution, Sizes
from tensorlab.distributions.utils import (
    Parameter,
    broadcast_all,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)
from tensorlab.nn import functional


def one_of(probs: Any, logits: Any) -> dict[str, Any]:
    if (probs is None) == (logits is None):
        raise ValueError("Either `probs` or `logits` must be specified, but not both.")
    return {"logits": logits} if probs is None else {"probs": probs}


class Trials(Distribution):
    """Has a chance of success, given as `probs` or as log-odds."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._take(validate_args, **one_of(probs, logits))

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, is_binary=True)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @property
    def param_shape(self) -> tensorlab.Size:
        """The shape of `probs` and `logits`."""
        return self.batch_shape

    def _log_likelihood(self, successes: Tensor, failures: Tensor) -> Tensor:
        return successes * functional.logsigmoid(self.logits) + failures * functional.logsigmoid(
            -self.logits
        )


class Bernoulli(Trials):
    """1 with the chance of success, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).type_as(self.probs).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return tensorlab.bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast_all(self.logits, self._checked(value))
        return -functional.binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            self.logits, self.probs, reduction="none"
        )

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self.probs.new_tensor([0, 1]), expand)


class Geometric(Trials):
    """The failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require("parameter probs", self.probs, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return tensorlab.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        probs = self.probs.detach()
        even = probs.new_empty(self._extended_shape(sample_shape)).uniform_(
            tensorlab.finfo(probs.dtype).tiny, 1
        )
        return (even.log() / (-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._checked(value) * (-self.probs.where(value != 0, 0)).log1p() + self.probs.log()

    def entropy(self) -> Tensor:
        return -self._log_likelihood(self.probs, 1 - self.probs) / self.probs


class _CountedTrials(Trials):
    total_count: Tensor

    def __init__(
        self,
        total_count: Parameter = 1,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        ((name, chance),) = one_of(probs, logits).items()
        (chance,) = broadcast_all(chance)
        count = total_count.type_as(chance) if isinstance(total_count, Tensor) else total_count
        self._take(validate_args, **{name: chance}, total_count=count)


class Binomial(_CountedTrials):
    """The successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}
    has_enumerate_support = True

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return tensorlab.binomial(
            self.total_count.detach().expand(shape), self.probs.detach().expand(shape)
        )

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - self._checked(value)
        ways = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return ways + self._log_likelihood(value, failures)

    def entropy(self) -> Tensor:
        log_probs = self.log_prob(self.enumerate_support(False))
        return -(log_probs.exp() * log_probs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        most = int(self.total_count.max())
        if self.total_count.min() != most:
            raise self._undefined("one support to enumerate when total_count varies")
        return self._enumerated(self.probs.new_tensor(range(most + 1)), expand)


class NegativeBinomial(_CountedTrials):
    """The successes before `total_count` failures."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        with tensorlab.no_grad():
            rate = tensorlab._standard_gamma(
                self.total_count.expand(self._extended_shape(sample_shape))
            )
            return tensorlab.poisson(rate / (-self.logits).exp())

    def log_prob(self, value: Tensor) -> Tensor:
        total = self.total_count + self._checked(value)
        ways = total.lgamma() - (value + 1).lgamma() - self.total_count.lgamma()
        return ways.masked_fill(total == 0, 0) + self._log_likelihood(value, self.total_count)


class Poisson(Distribution):
    """The events in a unit of time, at a steady `rate`."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Parameter, validate_args: bool | None = None) -> None:
        self._take(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return tensorlab.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._checked(value).xlogy(self.rate) - self.rate - (value + 1).lgamma()

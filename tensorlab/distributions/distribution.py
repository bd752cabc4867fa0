"""The base class of every distribution."""

# `arg_constraints` is no ClassVar, since a subclass may make it a property.
# ruff: noqa: RUF012

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import tensorlab
from tensorlab._base.shapes import Size
from tensorlab._tensor import Tensor
from tensorlab.distributions import constraints
from tensorlab.distributions.utils import broadcast_all, lazy_property

__all__ = ["Distribution"]

Sizes = Sequence[int]


class Distribution:
    """A batch of distributions. A sample's shape is `sample_shape + batch_shape + event_shape`."""

    has_rsample = has_enumerate_support = False
    arg_constraints: Any = {}
    support: Any = None
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Sizes = (), event_shape: Sizes = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            if self._is_given(name) and not constraints.is_dependent(constraint):
                self._require(f"parameter {name}", getattr(self, name), constraint)

    def _take(self, validate_args: bool | None, **parameters: Any) -> None:
        """Initialise a distribution of single numbers, broadcasting its parameters."""
        values = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, values, strict=True))
        Distribution.__init__(self, values[0].shape, (), validate_args)

    def _is_given(self, name: str) -> bool:
        return name in vars(self) or not isinstance(getattr(type(self), name, None), lazy_property)

    def _require(self, what: str, value: Tensor, constraint: constraints.Constraint) -> None:
        holds = constraint.check(value).all()
        if holds._storage.has_data and not holds:
            raise ValueError(
                f"Expected {what} of {type(self).__name__} to satisfy the constraint "
                f"{constraint}, but found invalid values:\n{value}"
            )

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"The value argument must be a Tensor, not {type(value).__name__}")
        whole, event = self._extended_shape(), self._event_shape
        sizes = zip(reversed(value.shape), reversed(whole), strict=False)
        if value.shape[value.ndim - len(event) :] != event or any(
            1 != given != wanted != 1 for given, wanted in sizes
        ):
            raise ValueError(
                f"a value of shape {list(value.shape)} does not fit batch_shape "
                f"{list(self._batch_shape)} and event_shape {list(event)}"
            )
        if self.support is not None:
            self._require("value argument within the support", value, self.support)

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _extended_shape(self, sample_shape: Sizes = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type[Distribution], _instance: Any = None) -> Any:
        """A blank instance for `expand` to fill in. Subclasses written for PyTorch call this."""
        if _instance is None and type(self).__init__ is not cls.__init__:
            raise self._undefined("expand of its own, which its own __init__ calls for")
        return object.__new__(type(self)) if _instance is None else _instance

    def _undefined(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether arguments are checked. Each check waits for a GPU."""
        if value not in (True, False):
            raise ValueError(f"expected True or False, not {value!r}")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        """The shape of the batch of distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one of them."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._undefined("mean")

    @property
    def mode(self) -> Tensor:
        """The likeliest value."""
        raise self._undefined("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._undefined("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation of each element."""
        return self.variance.sqrt()

    def expand(self, batch_shape: Sizes, _instance: Any = None) -> Any:
        """The same distributions, repeated to a larger batch without copying parameters."""
        twin, known = copy.copy(self), len(self._batch_shape)
        for name, part in vars(self).items():
            if isinstance(part, Distribution):
                vars(twin)[name] = part.expand((*batch_shape, *part.batch_shape[known:]))
            elif isinstance(part, Tensor) and name in self.arg_constraints:
                vars(twin)[name] = part.expand((*batch_shape, *part.shape[known:]))
        twin._batch_shape = Size(batch_shape)
        if _instance is None:
            return twin
        vars(_instance).update(vars(twin) | vars(_instance))  # A subclass has set its own part.
        return _instance

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        """Draw values that have no gradient."""
        with tensorlab.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        """Draw values that gradients flow through, to the parameters."""
        raise self._undefined("rsample; use sample, and the gradient of log_prob")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or the mass at a value."""
        raise self._undefined("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The chance of a draw being at most a value."""
        raise self._undefined("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise self._undefined("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension."""
        raise self._undefined("enumerate_support")

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        values = values.view(-1, *[1] * len(self._batch_shape), *self._event_shape)
        return values.expand(self._extended_shape([-1])) if expand else values

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._undefined("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in self.arg_constraints if self._is_given(name)}
        parts = (f"{name}: {it if it.numel() == 1 else it.shape}" for name, it in given.items())
        return f"{type(self).__name__}({', '.join(parts)})"

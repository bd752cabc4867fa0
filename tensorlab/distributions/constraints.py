"""The sets that parameters and samples must lie in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorlab
from tensorlab._tensor import Tensor

__all__ = [
    "Constraint",
    "boolean",
    "dependent",
    "dependent_property",
    "greater_than",
    "greater_than_eq",
    "half_open_interval",
    "independent",
    "integer_interval",
    "interval",
    "is_dependent",
    "less_than",
    "lower_cholesky",
    "lower_triangular",
    "multinomial",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "positive",
    "positive_definite",
    "positive_integer",
    "real",
    "real_vector",
    "simplex",
    "symmetric",
    "unit_interval",
]


class Constraint:
    """A set of values, each of which takes up the last `event_dim` dimensions of a tensor."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Which of a batch of values are in the set."""
        raise NotImplementedError(f"{type(self).__name__} must define check()")

    def __repr__(self) -> str:
        name = "".join(word.capitalize() for word in type(self).__name__.split("_"))
        return f"{name}({', '.join(f'{key}={value}' for key, value in vars(self).items())})"


class _Named(Constraint):
    """A set with no parameters."""

    def __init__(
        self,
        name: str,
        test: Callable[[Tensor], Tensor],
        event_dim: int = 0,
        discrete: bool = False,
    ) -> None:
        self._name, self._test, self.event_dim, self.is_discrete = name, test, event_dim, discrete

    def check(self, value: Tensor) -> Tensor:
        return self._test(value)

    def __reduce__(self) -> str:  # Pickled and copied by name, since each is compared by identity.
        return self._name

    def __repr__(self) -> str:
        return self._name.title().replace("_", "") + "()"


class dependent_property(property):
    """A constraint that depends on a distribution's parameters."""

    def __init__(self, fn: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        super().__init__(fn)
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, fn: Any) -> dependent_property:
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Any) -> bool:
    """Whether a constraint cannot be checked without a distribution's parameters."""
    return constraint is dependent or isinstance(constraint, dependent_property)


class greater_than(Constraint):
    """The reals above a bound."""

    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(greater_than):
    """The reals from a bound up."""

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class less_than(Constraint):
    """The reals below a bound."""

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class interval(Constraint):
    """The reals between two bounds, with both."""

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class half_open_interval(interval):
    """The reals between two bounds, without the upper."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(interval):
    """The whole numbers between two bounds, with both."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return _whole(value) & super().check(value)


class independent(Constraint):
    """Arrays of `reinterpreted_batch_ndims` dimensions, all of whose values meet a constraint."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"Expected value.dim() >= {self.event_dim} but got {value.ndim}")
        found = self.base_constraint.check(value)
        for _ in range(self.reinterpreted_batch_ndims):
            found = found.all(-1)
        return found

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint}, {self.reinterpreted_batch_ndims})"


class multinomial(Constraint):
    """Vectors of counts that add up to at most a bound."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


def _whole(value: Tensor) -> Tensor:
    return value % 1 == 0


def _undecidable(value: Tensor) -> Tensor:
    raise ValueError("Cannot determine validity of dependent constraint")


def _is_lower(value: Tensor) -> Tensor:
    return (value.tril() == value).all(-1).all(-1)


def _is_symmetric(value: Tensor) -> Tensor:
    if value.shape[-1] != value.shape[-2]:
        return value.new_zeros(value.shape[:-2]).bool()
    return value.isclose(value.mT, atol=1e-6).all(-1).all(-1)


def _is_definite(value: Tensor) -> Tensor:
    found = _is_symmetric(value)
    return tensorlab.linalg.cholesky_ex(value).info == 0 if found.all() else found


dependent = _Named("dependent", _undecidable)
real = _Named("real", lambda x: ~x.isnan())
real_vector = independent(real, 1)
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0.0, 1.0)
boolean = _Named("boolean", lambda x: (x == 0) | (x == 1), discrete=True)
nonnegative_integer = _Named("nonnegative_integer", lambda x: _whole(x) & (x >= 0), discrete=True)
positive_integer = _Named("positive_integer", lambda x: _whole(x) & (x > 0), discrete=True)
one_hot = _Named("one_hot", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, True)
simplex = _Named("simplex", lambda x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < 1e-6), 1)
symmetric = _Named("symmetric", _is_symmetric, 2)
positive_definite = _Named("positive_definite", _is_definite, 2)
lower_triangular = _Named("lower_triangular", _is_lower, 2)
lower_cholesky = _Named(
    "lower_cholesky", lambda x: _is_lower(x) & (x.diagonal(0, -2, -1) > 0).all(-1), 2
)

"""Comparisons, and tests of single elements."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._core.operands import expect_tensor
from tensorlab._core.pointwise import REAL, pointwise
from tensorlab._core.writes import in_place
from tensorlab._ops.pointwise.forms import (
    Numbers,
    Predicate,
    binary,
    constant,
    is_exact,
    unary,
)

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


class Eq(Predicate):
    """Return `input == other`."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.equal(a, b)


eq = binary(Eq, Numbers.SECOND)
eq_ = in_place(eq, Eq)


class Ne(Predicate):
    """Return `input != other`."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.not_equal(a, b)


ne = not_equal = binary(Ne, Numbers.SECOND)
ne_ = not_equal_ = in_place(ne, Ne)


class Lt(Predicate):
    """Return `input < other`."""

    accepts = REAL

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.less(a, b)


lt = less = binary(Lt, Numbers.SECOND)
lt_ = less_ = in_place(lt, Lt)


class Le(Predicate):
    """Return `input <= other`."""

    accepts = REAL

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.less_equal(a, b)


le = less_equal = binary(Le, Numbers.SECOND)
le_ = less_equal_ = in_place(le, Le)


class Gt(Predicate):
    """Return `input > other`."""

    accepts = REAL

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.greater(a, b)


gt = greater = binary(Gt, Numbers.SECOND)
gt_ = greater_ = in_place(gt, Gt)


class Ge(Predicate):
    """Return `input >= other`."""

    accepts = REAL

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.greater_equal(a, b)


ge = greater_equal = binary(Ge, Numbers.SECOND)
ge_ = greater_equal_ = in_place(ge, Ge)


class Isnan(Predicate):
    """Whether each element is NaN."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.isnan(a)


isnan = unary(Isnan)


class Isinf(Predicate):
    """Whether each element is infinite."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.isinf(a)


isinf = unary(Isinf)


class Isfinite(Predicate):
    """Whether each element is neither infinite nor NaN."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.isfinite(a)


isfinite = unary(Isfinite)


class Isposinf(Predicate):
    """Whether each element is positive infinity."""

    accepts = REAL

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return a == math.inf


isposinf = unary(Isposinf)


class Isneginf(Predicate):
    """Whether each element is negative infinity."""

    accepts = REAL

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return a == -math.inf


isneginf = unary(Isneginf)


class Isreal(Predicate):
    """Whether each element has no imaginary part."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return a.imag == 0


isreal = unary(Isreal)


class Signbit(Predicate):
    """Whether each element's sign bit is set, as that of -0.0 is."""

    accepts = REAL

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return a < 0 if is_exact(a) else xp.signbit(a)


signbit = unary(Signbit)


class Isclose(Predicate):
    @staticmethod
    def forward(
        xp: ArrayModule, a: Array, b: Array, rtol: float, atol: float, equal_nan: bool
    ) -> Array:
        close = a == b
        if equal_nan:
            close |= (a != a) & (b != b)
        if is_exact(a):
            a, b = a.astype(np.float64), b.astype(np.float64)
        error = abs(a - b)
        return close | (xp.isfinite(error) & (error <= atol + rtol * abs(b)))


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(input - other) <= atol + rtol * abs(other)`, element by element."""
    expect_tensor(input, "isclose")
    expect_tensor(other, "isclose", "other")
    if input._dtype is not other._dtype:
        raise RuntimeError(
            f"isclose: {input.dtype} did not match {other.dtype}; convert one with .to()"
        )
    rtol, atol = constant(rtol, "isclose"), constant(atol, "isclose")
    if rtol < 0 or atol < 0:
        raise RuntimeError(
            f"isclose: rtol and atol must be greater than or equal to zero, got {rtol} and {atol}"
        )
    return pointwise(Isclose, input, other, rtol, atol, equal_nan)

"""Logical and bitwise operations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._base.dtypes import BOOLEAN, INTEGRAL
from tensorlab._core.pointwise import Pointwise
from tensorlab._core.writes import in_place
from tensorlab._ops.pointwise.forms import (
    Numbers,
    Predicate,
    binary,
    unary,
)

if TYPE_CHECKING:
    pass


_BITS = (BOOLEAN, INTEGRAL)


class LogicalNot(Predicate):
    """Whether each element is zero."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return a == 0


logical_not = unary(LogicalNot)
logical_not_ = in_place(logical_not, LogicalNot)


class LogicalAnd(Predicate):
    """Whether both elements are non-zero."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return (a != 0) & (b != 0)


logical_and = binary(LogicalAnd)
logical_and_ = in_place(logical_and, LogicalAnd)


class LogicalOr(Predicate):
    """Whether either element is non-zero."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return (a != 0) | (b != 0)


logical_or = binary(LogicalOr)
logical_or_ = in_place(logical_or, LogicalOr)


class LogicalXor(Predicate):
    """Whether exactly one of the elements is non-zero."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return (a != 0) ^ (b != 0)


logical_xor = binary(LogicalXor)
logical_xor_ = in_place(logical_xor, LogicalXor)


class BitwiseNot(Pointwise):
    """Return `~input`."""

    accepts = _BITS

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.invert(a)


bitwise_not = unary(BitwiseNot)
bitwise_not_ = in_place(bitwise_not, BitwiseNot)


class BitwiseAnd(Pointwise):
    """Return `input & other`."""

    accepts = _BITS

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.bitwise_and(a, b)


bitwise_and = binary(BitwiseAnd, Numbers.EITHER)
bitwise_and_ = in_place(bitwise_and, BitwiseAnd)


class BitwiseOr(Pointwise):
    """Return `input | other`."""

    accepts = _BITS

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.bitwise_or(a, b)


bitwise_or = binary(BitwiseOr, Numbers.EITHER)
bitwise_or_ = in_place(bitwise_or, BitwiseOr)


class BitwiseXor(Pointwise):
    """Return `input ^ other`."""

    accepts = _BITS

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.bitwise_xor(a, b)


bitwise_xor = binary(BitwiseXor, Numbers.EITHER)
bitwise_xor_ = in_place(bitwise_xor, BitwiseXor)


class BitwiseLeftShift(Pointwise):
    """Return `input << other`."""

    accepts = (INTEGRAL,)

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.left_shift(a, b)


bitwise_left_shift = binary(BitwiseLeftShift, Numbers.EITHER)
bitwise_left_shift_ = in_place(bitwise_left_shift, BitwiseLeftShift)


class BitwiseRightShift(Pointwise):
    """Return `input >> other`."""

    accepts = (INTEGRAL,)

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.right_shift(a, b)


bitwise_right_shift = binary(BitwiseRightShift, Numbers.EITHER)
bitwise_right_shift_ = in_place(bitwise_right_shift, BitwiseRightShift)

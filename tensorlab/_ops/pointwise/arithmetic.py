"""Addition, multiplication and their kin."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._core.operands import Number, Operand
from tensorlab._core.pointwise import Pointwise, pointwise
from tensorlab._core.tensor_base import TensorBase
from tensorlab._core.writes import in_place, with_out

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


def conjugate(value: Operand) -> Operand:
    """The conjugate of a tensor or a number, for gradient formulas; free for real ones."""
    if isinstance(value, TensorBase):
        return value.conj() if value._dtype.is_complex else value
    return value.conjugate()


class Add(Pointwise):
    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array, alpha: Number) -> Array:
        return xp.add(a, b if alpha == 1 else alpha * b)

    @staticmethod
    def grad_a(grad: Tensor) -> Tensor:
        return grad

    @staticmethod
    def grad_b(grad: Tensor, alpha: Number) -> Tensor:
        return grad if alpha == 1 else grad * conjugate(alpha)


@with_out
def add(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """Return `input + alpha * other`."""
    return pointwise(Add, input, other, alpha)


add_ = in_place(add, Add)


class Mul(Pointwise):
    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.multiply(a, b)

    @staticmethod
    def grad_a(grad: Tensor, b: Operand) -> Tensor:
        return grad * conjugate(b)

    @staticmethod
    def grad_b(grad: Tensor, a: Operand) -> Tensor:
        return grad * conjugate(a)


@with_out
def mul(input: Operand, other: Operand) -> Tensor:
    """Return `input * other`."""
    return pointwise(Mul, input, other)


mul_ = in_place(mul, Mul)


class Neg(Pointwise):
    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.negative(a)

    @staticmethod
    def grad_a(grad: Tensor) -> Tensor:
        return -grad


@with_out
def neg(input: Tensor) -> Tensor:
    """Return `-input`."""
    return pointwise(Neg, input)

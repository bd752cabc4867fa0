"""Python's operators on `Tensor`. The common ones call the dispatcher directly, for speed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorlab._core.pointwise import pointwise
from tensorlab._ops.pointwise import arithmetic
from tensorlab._ops.pointwise.arithmetic import Add, Mul, Neg

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


class Operators:
    __slots__ = ()

    def __add__(self, other: Any) -> Tensor:
        return pointwise(Add, self, other, 1)

    def __mul__(self, other: Any) -> Tensor:
        return pointwise(Mul, self, other)

    def __neg__(self) -> Tensor:
        return pointwise(Neg, self)

    __radd__ = __add__
    __rmul__ = __mul__
    __iadd__ = arithmetic.add_
    __imul__ = arithmetic.mul_

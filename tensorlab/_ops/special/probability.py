"""Special functions from probability and information theory."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._core.operands import Operand
from tensorlab._ops.pointwise.forms import (
    Numbers,
    RealFloating,
    binary,
    unary,
)
from tensorlab._ops.pointwise.transcendental import TWO_OVER_ROOT_PI

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


_ROOT_TWO_PI = math.sqrt(2 * math.pi)


class Erfcx(RealFloating):
    """Return `exp(input ** 2) * erfc(input)`, without overflow."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.erfcx(a)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor, result: Tensor) -> Tensor:
        return grad * (2 * a * result - TWO_OVER_ROOT_PI)


erfcx = unary(Erfcx)


class Ndtr(RealFloating):
    """The standard normal distribution function."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.ndtr(a)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor) -> Tensor:
        return grad * (-a * a / 2).exp() / _ROOT_TWO_PI


ndtr = unary(Ndtr)


class Ndtri(RealFloating):
    """The inverse of `ndtr`."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.ndtri(a)

    @staticmethod
    def grad_a(grad: Tensor, result: Tensor) -> Tensor:
        return grad * (result * result / 2).exp() * _ROOT_TWO_PI


ndtri = unary(Ndtri)


class LogNdtr(RealFloating):
    """The logarithm of `ndtr`, accurate far into the left tail."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.log_ndtr(a)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor) -> Tensor:
        # The density over `ndtr`, with the factor that underflows in both cancelled.
        return grad * (2 / _ROOT_TWO_PI) / erfcx(-a / math.sqrt(2))


log_ndtr = unary(LogNdtr)


class Entr(RealFloating):
    """Return `-input * log(input)`: zero at zero, and minus infinity below."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.entr(a)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor) -> Tensor:
        return -grad * (1 + a.log())


entr = unary(Entr)


class Xlog1py(RealFloating):
    """Return `input * log1p(other)`, which is zero where `input` is."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.where((a == 0) & (b == b), 0, a * xp.log1p(b))

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor, b: Tensor | float) -> Tensor:
        return xlog1py(grad, b).masked_fill((a == 0) & (b <= -1), 0)

    @staticmethod
    def grad_b(grad: Tensor, a: Operand, b: Tensor) -> Tensor:
        return grad * a / (b + 1)


class Zeta(RealFloating):
    """The Hurwitz zeta function. Only `other` has a gradient."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.scipy.special.zeta(a, b)

    @staticmethod
    def grad_b(grad: Tensor, a: Operand, b: Tensor) -> Tensor:
        return -grad * a * zeta(a + 1, b)


xlog1py = binary(Xlog1py, Numbers.EITHER)
zeta = binary(Zeta, Numbers.EITHER)

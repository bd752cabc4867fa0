"""The special functions that are also in the top-level namespace."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING

import numpy as np

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._base import dtypes
from tensorlab._base.dtypes import FLOATING
from tensorlab._core.composites import cast_whole
from tensorlab._core.operands import Operand, expect_tensor
from tensorlab._core.pointwise import Pointwise, pointwise
from tensorlab._core.writes import in_place, with_out
from tensorlab._ops.pointwise.forms import (
    RealFloating,
    as_tensor_like,
    binary,
    unary,
)

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)


class Erf(RealFloating):
    """The error function."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.erf(a)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor) -> Tensor:
        return TWO_OVER_ROOT_PI * (-a * a).exp() * grad


erf = unary(Erf)
erf_ = in_place(erf, Erf)


class Erfc(RealFloating):
    """Return `1 - erf(input)`, accurately for large inputs."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.erfc(a)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor) -> Tensor:
        return -TWO_OVER_ROOT_PI * (-a * a).exp() * grad


erfc = unary(Erfc)
erfc_ = in_place(erfc, Erfc)


class Erfinv(RealFloating):
    """The inverse of `erf`."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.erfinv(a)

    @staticmethod
    def grad_a(grad: Tensor, result: Tensor) -> Tensor:
        return (result * result).exp() / TWO_OVER_ROOT_PI * grad


erfinv = unary(Erfinv)
erfinv_ = in_place(erfinv, Erfinv)


class Lgamma(RealFloating):
    """The logarithm of the gamma function's magnitude."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.where(xp.isinf(a), math.inf, xp.scipy.special.gammaln(a))

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor) -> Tensor:
        return grad * digamma(a)


lgamma = unary(Lgamma)
lgamma_ = in_place(lgamma, Lgamma)


class Digamma(RealFloating):
    """The derivative of `lgamma`."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.digamma(a)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor) -> Tensor:
        return grad * polygamma(1, a)


digamma = unary(Digamma)
digamma_ = in_place(digamma, Digamma)


class Polygamma(RealFloating):
    @staticmethod
    def forward(xp: ArrayModule, a: Array, n: int) -> Array:
        if n == 0:
            return xp.scipy.special.digamma(a)
        factorial = np.prod(np.arange(1.0, min(n, 171) + 1))  # Infinite from 171 on.
        return (
            (1 if n % 2 else -1) * factorial * xp.scipy.special.zeta(n + 1.0, a.astype(np.float64))
        )

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor, n: int) -> Tensor:
        return grad * polygamma(n + 1, a)


@with_out
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`th derivative of `digamma`."""
    if operator.index(n) < 0:
        raise RuntimeError(f"polygamma(n, x) does not support negative n, got {n}")
    return pointwise(Polygamma, input, operator.index(n))


def polygamma_method(input: Tensor, n: int) -> Tensor:
    """The `n`th derivative of `digamma`."""
    return polygamma(n, input)


polygamma_ = in_place(polygamma_method, Polygamma)


@cast_whole
@with_out
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    expect_tensor(input, "mvlgamma")
    if operator.index(p) < 1:
        raise RuntimeError(f"mvlgamma: p has to be greater than or equal to 1, got {p}")
    input = input.to(dtypes.floating_dtype(input._dtype))
    halves = (input.new_ones(p).cumsum(0) - 1) / 2
    return lgamma(input.unsqueeze(-1) - halves).sum(-1) + p * (p - 1) / 4 * math.log(math.pi)


mvlgamma_ = in_place(mvlgamma)


def _gamma_density(a: Operand, b: Tensor) -> Tensor:
    shape = as_tensor_like(a, b)
    return ((shape - 1) * b.log() - b - lgamma(shape)).exp()


class Igamma(Pointwise):
    """The regularised lower incomplete gamma function. Only `other` has a gradient."""

    accepts = (FLOATING,)

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.scipy.special.gammainc(a, b)

    @staticmethod
    def grad_b(grad: Tensor, a: Operand, b: Tensor) -> Tensor:
        return grad * _gamma_density(a, b)


class Igammac(Igamma):
    """The regularised upper incomplete gamma function. Only `other` has a gradient."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.scipy.special.gammaincc(a, b)

    @staticmethod
    def grad_b(grad: Tensor, a: Operand, b: Tensor) -> Tensor:
        return -grad * _gamma_density(a, b)


igamma = binary(Igamma)
igamma_ = in_place(igamma, Igamma)
igammac = binary(Igammac)
igammac_ = in_place(igammac, Igammac)


class I0(RealFloating):
    """The modified Bessel function of the first kind and order zero."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.i0(a)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor) -> Tensor:
        return grad * i1(a)


i0 = unary(I0)
i0_ = in_place(i0, I0)


class I1(RealFloating):
    """The modified Bessel function of the first kind and order one."""

    node_name = "SpecialI1Backward0"

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.i1(a)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor, result: Tensor) -> Tensor:
        return grad * (i0(a) - result / a.masked_fill(a == 0, 1)).masked_fill(a == 0, 0.5)


i1 = unary(I1)

"""Bessel and Airy functions. As in PyTorch, only the scaled `i0e` and `i1e` here have gradients."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._ops.pointwise.forms import (
    RealFloating,
    unary,
)

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


class I0e(RealFloating):
    """Return `exp(-abs(input)) * i0(input)`."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.i0e(a)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor, result: Tensor) -> Tensor:
        return grad * (i1e(a) - a.sign() * result)


i0e = unary(I0e)


class I1e(RealFloating):
    """Return `exp(-abs(input)) * i1(input)`."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.i1e(a)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor, result: Tensor) -> Tensor:
        slope = i0e(a) - result * (a.sign() + 1 / a.masked_fill(a == 0, 1))
        return grad * slope.masked_fill(a == 0, 0.5)


i1e = unary(I1e)


class Untracked(RealFloating):
    no_gradient = ("a",)


class BesselJ0(Untracked):
    """The Bessel function of the first kind and order zero."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.j0(a)


bessel_j0 = unary(BesselJ0)


class BesselJ1(Untracked):
    """The Bessel function of the first kind and order one."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.j1(a)


bessel_j1 = unary(BesselJ1)


class BesselY0(Untracked):
    """The Bessel function of the second kind and order zero."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.y0(a)


bessel_y0 = unary(BesselY0)


class BesselY1(Untracked):
    """The Bessel function of the second kind and order one."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.y1(a)


bessel_y1 = unary(BesselY1)


class ModifiedBesselI0(Untracked):
    """The modified Bessel function of the first kind and order zero."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.i0(a)


modified_bessel_i0 = unary(ModifiedBesselI0)


class ModifiedBesselI1(Untracked):
    """The modified Bessel function of the first kind and order one."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.i1(a)


modified_bessel_i1 = unary(ModifiedBesselI1)


class ModifiedBesselK0(Untracked):
    """The modified Bessel function of the second kind and order zero."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.k0(a)


modified_bessel_k0 = unary(ModifiedBesselK0)


class ModifiedBesselK1(Untracked):
    """The modified Bessel function of the second kind and order one."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.k1(a)


modified_bessel_k1 = unary(ModifiedBesselK1)


class ScaledModifiedBesselK0(Untracked):
    """Return `exp(input) * modified_bessel_k0(input)`."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.k0e(a)


scaled_modified_bessel_k0 = unary(ScaledModifiedBesselK0)


class ScaledModifiedBesselK1(Untracked):
    """Return `exp(input) * modified_bessel_k1(input)`."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.scipy.special.k1e(a)


scaled_modified_bessel_k1 = unary(ScaledModifiedBesselK1)


class SphericalBesselJ0(Untracked):
    """The spherical Bessel function of the first kind and order zero."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.where(a == 0, 1, xp.where(xp.isinf(a), 0, xp.sin(a) / a))


spherical_bessel_j0 = unary(SphericalBesselJ0)


class AiryAi(Untracked):
    """The Airy function Ai."""

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        if not hasattr(xp.scipy.special, "airy"):
            raise NotImplementedError("CuPy has no Airy function; call airy_ai on input.cpu()")
        return xp.scipy.special.airy(a)[0]


airy_ai = unary(AiryAi)

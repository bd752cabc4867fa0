"""Magnitudes, signs, and the parts of complex numbers."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._base import dtypes
from tensorlab._core.composites import cast_whole
from tensorlab._core.operands import Operand, expect_tensor
from tensorlab._core.pointwise import REAL, Pointwise, Promotion, pointwise
from tensorlab._core.tensor_base import Geometry
from tensorlab._core.views import ViewPrimitive, apply_view
from tensorlab._core.writes import in_place, with_out
from tensorlab._ops.pointwise.forms import (
    NUMERIC,
    no_slope,
    unary,
    with_exact_out,
)

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


class Abs(Pointwise):
    """The magnitude."""

    promotion = Promotion.TO_REAL
    accepts = NUMERIC

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.absolute(a)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor) -> Tensor:
        return grad * sgn(a)


abs = absolute = unary(Abs)
_abs_into = in_place(abs, Abs)


def abs_(input: Tensor) -> Tensor:
    """`abs`, written into its argument."""
    expect_tensor(input, "abs_")
    if input._dtype.is_complex:
        raise RuntimeError("In-place abs is not supported for complex tensors; use abs()")
    return _abs_into(input)


absolute_ = abs_


class Sign(Pointwise):
    """One, zero or minus one; zero for NaN."""

    accepts = REAL
    grad_a = staticmethod(no_slope)

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return a if a.dtype.kind == "b" else (a > 0).astype(a.dtype) - (a < 0)


sign = unary(Sign)
sign_ = in_place(sign, Sign)


class Sgn(Pointwise):
    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.where(a == 0, 0, a / xp.absolute(a))

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor, result: Tensor) -> Tensor:
        return ((grad - result * result * conj(grad)) / (2 * abs(a))).masked_fill(a == 0, 0)


@with_out
def sgn(input: Tensor) -> Tensor:
    """`sign`, extended to complex numbers: the direction of each."""
    expect_tensor(input, "sgn")
    return pointwise(Sgn if input._dtype.is_complex else Sign, input)


sgn_ = in_place(sgn)


class Angle(Pointwise):
    promotion = Promotion.TO_REAL

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        if a.dtype.kind == "c":
            return xp.arctan2(a.imag, a.real)
        return xp.where(a != a, a, (a < 0).astype(a.dtype) * math.pi)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor) -> Tensor:
        if not a.is_complex():
            return no_slope(grad)
        return (grad * 1j / conj(a)).masked_fill(a == 0, 0)


@with_out
def angle(input: Tensor) -> Tensor:
    """The argument of each complex number, in radians."""
    expect_tensor(input, "angle")
    return pointwise(Angle, input.to(dtypes.floating_dtype(input._dtype)))


class Conj(Pointwise):
    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        return xp.conjugate(a)

    @staticmethod
    def grad_a(grad: Tensor) -> Tensor:
        return conj(grad)


def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a new tensor; a real tensor is returned as it is."""
    expect_tensor(input, "conj")
    return pointwise(Conj, input) if input._dtype.is_complex else input


conj_physical = with_out(conj)
conj_physical_ = in_place(conj, Conj)


def resolve_conj(input: Tensor) -> Tensor:
    """Return `input`: conjugates and negations are never left pending here."""
    expect_tensor(input, "resolve_conj")
    return input


def is_conj(input: Tensor) -> bool:
    """Return False: conjugates and negations are never left pending here."""
    expect_tensor(input, "is_conj")
    return False


resolve_neg = resolve_conj
is_neg = is_conj


class ViewAsReal(ViewPrimitive):
    @staticmethod
    def geometry(a: Geometry) -> Geometry:
        if not a.dtype.is_complex:
            raise RuntimeError(f"view_as_real is only supported for complex tensors, got {a.dtype}")
        strides = (*[2 * stride for stride in a.strides], 1)
        return Geometry((*a.shape, 2), strides, 2 * a.offset, a.dtype.to_real())

    @staticmethod
    def grad_a(grad: Tensor) -> Tensor:
        return complex(*grad.unbind(-1))


class ViewAsComplex(ViewPrimitive):
    @staticmethod
    def geometry(a: Geometry) -> Geometry:
        if a.dtype not in (dtypes.float32, dtypes.float64):
            raise RuntimeError(f"view_as_complex needs float32 or float64, got {a.dtype}")
        if a.shape[-1:] != (2,):
            raise RuntimeError(
                f"view_as_complex needs a last dimension of size 2, got {list(a.shape)}"
            )
        outer = zip(a.shape[:-1], a.strides[:-1], strict=True)
        if a.strides[-1] != 1 or a.offset % 2 or any(step % 2 for size, step in outer if size > 1):
            raise RuntimeError(
                "view_as_complex needs a last dimension with stride 1, and an even offset and "
                f"other strides; got strides {a.strides} and offset {a.offset}. Use .clone() first."
            )
        strides = tuple([stride // 2 for stride in a.strides[:-1]])
        return Geometry(a.shape[:-1], strides, a.offset // 2, a.dtype.to_complex())

    @staticmethod
    def grad_a(grad: Tensor) -> Tensor:
        return view_as_real(grad)


def view_as_real(input: Tensor) -> Tensor:
    """View complex numbers as pairs of reals, in a new last dimension."""
    return apply_view(ViewAsReal, input)


@cast_whole
def view_as_complex(input: Tensor) -> Tensor:
    """View the pairs in the last dimension as complex numbers."""
    return apply_view(ViewAsComplex, input)


def real(input: Tensor) -> Tensor:
    """A view of the real parts."""
    expect_tensor(input, "real")
    return view_as_real(input).select(-1, 0) if input._dtype.is_complex else input


def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts."""
    expect_tensor(input, "imag")
    if not input._dtype.is_complex:
        raise RuntimeError("imag is not implemented for tensors with non-complex dtypes.")
    return view_as_real(input).select(-1, 1)


def assign_real(input: Tensor, values: Operand) -> None:
    real(input)[...] = values


def assign_imag(input: Tensor, values: Operand) -> None:
    imag(input)[...] = values


class Complex(Pointwise):
    @classmethod
    def result_dtype(cls, compute: dtypes.dtype) -> dtypes.dtype:
        return compute.to_complex()

    @staticmethod
    def forward(xp: ArrayModule, a: Array, b: Array) -> Array:
        # Not `a + 1j * b`, which makes NaN of an infinite part.
        result = xp.empty(
            np.broadcast_shapes(a.shape, b.shape), np.result_type(a.dtype, np.complex64)
        )
        result.real, result.imag = a, b
        return result

    @staticmethod
    def grad_a(grad: Tensor) -> Tensor:
        return real(grad)

    @staticmethod
    def grad_b(grad: Tensor) -> Tensor:
        return imag(grad)


def _check_parts(op: str, first: Tensor, second: Tensor) -> None:
    expect_tensor(first, op)
    expect_tensor(second, op, "other")
    if first._dtype is not second._dtype or first._dtype not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(
            f"{op} needs two float32 or two float64 tensors, got {first.dtype} and {second.dtype}"
        )


@with_exact_out
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """Make complex numbers from their parts."""
    _check_parts("complex", real, imag)
    return pointwise(Complex, real, imag)


@with_exact_out
@cast_whole
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """Make complex numbers from their magnitudes and angles."""
    _check_parts("polar", abs, angle)
    return complex(abs * angle.cos(), abs * angle.sin())

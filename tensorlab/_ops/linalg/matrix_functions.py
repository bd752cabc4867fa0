"""Powers, exponentials and norms of matrices."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tensorlab._backends import costs
from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._base import dtypes
from tensorlab._base.shapes import as_ints, reduced_shape, wrap_dims
from tensorlab._core.composites import cast_whole
from tensorlab._core.dispatch import apply
from tensorlab._core.operands import expect_tensor
from tensorlab._core.primitive import Primitive, Spec
from tensorlab._core.writes import with_out
from tensorlab._ops.linalg.checks import (
    adjoint,
    check_equal_sides,
    check_factorable,
    check_matrices,
    identity_like,
)
from tensorlab._ops.linalg.inverses import inv, inv_ex
from tensorlab._ops.linalg.spectra import svdvals
from tensorlab._ops.reductions.dims import Dims, reduction, require_inexact
from tensorlab._ops.reductions.norms import norm_operand, vector_norm
from tensorlab._ops.shape import cat

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


@with_out
def matrix_power(input: Tensor, n: int) -> Tensor:
    """Multiply a matrix by itself `n` times; its inverse, if `n` is negative."""
    check_equal_sides("linalg.matrix_power", input)
    if operator.index(n) == 0:
        ones = identity_like(input)  # Chosen, not made afresh, so that the gradient is zero.
        return ones.where(ones.new_ones((), dtype=dtypes.bool_), input)
    base = result = inv(input) if n < 0 else input
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result.clone() if result is input else result


class LinalgMatrixExp(Primitive):
    syncs = True  # The host chooses how often to square.
    cost = costs.exponential

    @staticmethod
    def rule(a: Tensor) -> Spec:
        return Spec(a._data.shape, a._dtype)

    @staticmethod
    def forward(xp: ArrayModule, a: Array) -> Array:
        if not a.size:
            return a
        # Halve each matrix to a norm of at most 1/2, sum the series, and square back.
        wide = a.astype(np.result_type(a.dtype, np.float64))
        norms = abs(wide).sum(-2, keepdims=True).max(-1, keepdims=True)
        halvings = xp.where(xp.isfinite(norms), xp.ceil(xp.log2(xp.maximum(norms, 0.5))) + 1, 0)
        small = wide * xp.exp2(-halvings)
        result = identity = xp.eye(a.shape[-1], dtype=wide.dtype)
        for term in range(14, 0, -1):
            result = identity + small @ result / term
        for done in range(xp.read_count(halvings.max())):
            result = xp.where(halvings > done, result @ result, result)
        return result

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor) -> Tensor:
        # The derivative is the corner of the exponential of a block triangle. It is linear in
        # `grad`, which is scaled so that it does not force more squaring.
        size, turned = a.shape[-1], adjoint(a)
        scale = grad.detach().abs().sum((-2, -1), True).clamp(min=1)
        blocks = cat([cat([turned, grad / scale], -1), cat([a.new_zeros(a.shape), turned], -1)], -2)
        return apply(LinalgMatrixExp, blocks)[..., :size, size:] * scale


def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of a square matrix."""
    check_equal_sides("linalg.matrix_exp", input)
    require_inexact("linalg.matrix_exp", input.dtype)
    return apply(LinalgMatrixExp, input)


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The first `N` powers of each element, rising along a new last dimension."""
    expect_tensor(x, "linalg.vander", "x")
    x = x if x.ndim else x.unsqueeze(0)
    N = x.shape[-1] if N is None else N
    if N < 2 or x.dtype is dtypes.bool_:
        raise RuntimeError(
            f"linalg.vander needs numbers, and N greater than 1; got {x.dtype} and {N}"
        )
    powers = x.unsqueeze(-1).expand(*x.shape, N - 1).cumprod(-1)
    return cat([powers.new_ones(*x.shape, 1), powers], -1)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of the diagonals, by default of the last two dimensions."""
    expect_tensor(A, "linalg.diagonal", "A")
    return A.diagonal(offset, dim1, dim2)


_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


@reduction
@cast_whole
def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """A norm of matrices: "fro", "nuc", or the operator norm of order 1, 2 or inf, or minus one."""
    check_matrices("linalg.matrix_norm", input)
    a, dims = norm_operand("linalg.matrix_norm", input, dtype), wrap_dims(dim, input.ndim)
    if len(dims) != 2 or ord not in _MATRIX_ORDERS:
        raise RuntimeError(
            f"linalg.matrix_norm needs two dims and an order among {_MATRIX_ORDERS}, "
            f"got {dim} and {ord!r}"
        )
    if ord == "fro":
        return vector_norm(a, 2, dims, keepdim)
    matrices = a.movedim(dims, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = svdvals(matrices)
    else:
        sizes = vector_norm(matrices, 1, -2 if ord in (1, -1) else -1)
    if isinstance(ord, str) or (ord > 0 and not sizes.shape[-1]):
        result = sizes.sum(-1)
    else:
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return result.reshape(reduced_shape(a.shape, dims, True)) if keepdim else result


@reduction
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """`vector_norm` over one dimension, or `matrix_norm` over two."""
    expect_tensor(input, "linalg.norm")
    count = input.ndim if dim is None else len(as_ints(dim, "dim"))
    if count not in (1, 2) and (dim is not None or ord is not None):
        raise RuntimeError(
            f"linalg.norm takes the norm over 1 or 2 dimensions, got {count}; use vector_norm"
        )
    if isinstance(ord, str) or (ord is not None and count == 2):
        return matrix_norm(
            input, ord, (0, 1) if dim is None else as_ints(dim), keepdim, dtype=dtype
        )
    return vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@cast_whole
@with_out
def cond(input: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number in a matrix norm, by default the spectral one."""
    check_factorable("linalg.cond", input)
    if p is not None and p not in _MATRIX_ORDERS:
        raise RuntimeError(
            f"linalg.cond got an invalid norm type: {p!r}; it takes {_MATRIX_ORDERS}"
        )
    if not input.numel():
        return input.new_zeros(input.shape[:-2], dtype=input.dtype.to_real())
    if p is None or p in (2, -2):
        sizes = svdvals(input)
        return sizes[..., -1] / sizes[..., 0] if p == -2 else sizes[..., 0] / sizes[..., -1]
    inverse, info = inv_ex(input)
    product = matrix_norm(input, p) * matrix_norm(
        inverse.masked_fill(info[..., None, None] > 0, 1), p
    )
    return product.masked_fill((info > 0) | product.isnan(), math.inf)

"""The linear algebra of the top-level namespace, whose conventions predate `linalg`'s."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from tensorlab._base import dtypes
from tensorlab._core.composites import cast_whole
from tensorlab._core.dispatch import apply
from tensorlab._core.operands import expect_tensor
from tensorlab._core.writes import with_out
from tensorlab._ops.linalg import (
    elimination,
    inverses,
    least_squares,
    matrix_functions,
    orthogonal,
    spectra,
    triangular,
)
from tensorlab._ops.linalg.checks import (
    adjoint,
    check_factorable,
    check_square,
    expanded,
)
from tensorlab._ops.reductions.dims import Dims, reduction
from tensorlab._ops.reductions.norms import vector_norm

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


cholesky = triangular.cholesky
cholesky_inverse = triangular.cholesky_inverse
cholesky_solve = triangular.cholesky_solve
det = inverses.det
inverse = inverses.inv
slogdet = inverses.slogdet
lu_unpack = elimination.lu_unpack
matrix_exp = matrix_functions.matrix_exp
matrix_power = matrix_functions.matrix_power
orgqr = orthogonal.householder_product
ormqr = orthogonal.ormqr


@reduction
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """The `p`-norm of the elements along some dimensions; with "nuc", the nuclear norm."""
    if p == "nuc":
        return matrix_functions.norm(input, p, dim, keepdim, dtype=dtype)
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"norm: p must be a number, 'fro' or 'nuc', got {p!r}")
    return vector_norm(
        input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype
    )


def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant; NaN where a real one is negative."""
    sign, magnitude = slogdet(input)
    return (
        magnitude + sign.log() if input.is_complex() else magnitude.masked_fill(sign < 0, math.nan)
    )


@cast_whole
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """The pseudo-inverse."""
    return least_squares.pinv(input, rcond)


@with_out
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """The compact LU factors and the pivots, and if asked, `info`."""
    return elimination.lu_factor_ex(A, pivot=pivot)[: 3 if get_infos else 2]


@cast_whole
@with_out
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """Solve `A @ X = input`, given `lu(A)`."""
    return elimination.lu_solve(LU_data, LU_pivots, input)


@cast_whole
@with_out
def qr(input: Tensor, some: bool = True) -> orthogonal.Qr:
    """The QR factorisation: reduced, or complete if not `some`."""
    return orthogonal.qr(input, "reduced" if some else "complete")


@cast_whole
@with_out
def geqrf(input: Tensor) -> orthogonal.Reflectors:
    """The QR factorisation in LAPACK's form: R, with Householder vectors below it."""
    check_factorable("geqrf", input)
    return orthogonal.Reflectors(*apply(orthogonal.Geqrf, input))


class Usv(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


@cast_whole
@with_out
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Usv:
    """The factors of `input = U @ diag(S) @ V.mH`. Without `compute_uv`, U and V are zeros."""
    if compute_uv:
        u, s, vh = spectra.svd(input, not some)
        return Usv(u, s, adjoint(vh))
    s = spectra.svdvals(input)
    u, v = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
    return Usv(u, s, v)


class TriangularSolution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


@cast_whole
@with_out
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> TriangularSolution:
    """Solve `A @ X = input` for a triangular `A`, or for its transpose."""
    check_square("triangular_solve", A)
    A, input = expanded("triangular_solve", A, input)
    system = A.mT if transpose else A
    solution = triangular.solve_triangular(
        system, input, upper=upper != transpose, unitriangular=unitriangular
    )
    return TriangularSolution(solution, A.clone())


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix of the first `N` powers of a vector, falling unless `increasing`."""
    expect_tensor(x, "vander", "x")
    N = x.numel() if N is None else N
    if x.ndim != 1 or N < 0:
        raise RuntimeError(f"vander needs a vector and N >= 0, got shape {list(x.shape)} and {N}")
    powers = matrix_functions.vander(x * 1, N=max(N, 2))[:, :N]
    return powers if increasing else powers.flip(1)

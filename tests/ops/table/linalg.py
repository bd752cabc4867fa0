import math

import numpy as np

from tests.ops.table.case import NUMBERS, Case, Fixed, T
from tests.ops.table.pointwise import INEXACT, SIGNED, each

SINGLE = ("float32", "complex64")
SHAPES = [(3, 3), (2, 4, 3), (5, 2, 3)]  # The last has a batch large enough to go column by column.


def solvable(*shape):
    return T(*shape, transform=lambda a: a + 8 * np.eye(*shape[-2:])[::-1])


def definite(*shape):
    return T(*shape, transform=lambda a: a @ a.conj().swapaxes(-2, -1) + 4 * np.eye(shape[-1]))


def factored(name, *args, **options):
    return Case(name, *args, dtypes=SINGLE, **options)


def rebuilt_from_svd(lib, a):
    """Signs and phases of single vectors are free, so compare what does not depend on them."""
    u, s, vh = lib.linalg.svd(a, full_matrices=False)
    return s, u @ vh


def lu_solved(lib, a, b, **options):
    return lib.linalg.lu_solve(*lib.linalg.lu_factor(a), b, **options)


def hermitian(function):
    return lambda lib, a, *rest: function(lib, a + a.mH, *rest)


LOWER = T(2, 3, 3, transform=lambda a: np.tril(a, -1) + 4 * np.eye(3))
EQUATIONS = [
    ("bij,bjk->bik", T(2, 3, 4), T(2, 4, 2)),
    ("...ij,...j", T(2, 1, 3, 4), T(3, 4)),
    ("ii->i", T(3, 3)),
    ("iji", T(3, 2, 3)),
    ("ij,jk,kl->li", T(2, 3), T(3, 4), T(4, 2)),
    ("i,j", T(2), T(3)),
    ("ij,ij->", T(2, 1), T(2, 3)),
]
PRODUCTS = [
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (3, 2)),
    ((2, 2, 3), (3, 4)),
    ((2, 3), (4, 3, 2)),
    ((3,), (2, 3, 2)),
    ((2, 1, 2, 3), (4, 3, 2)),
    ((2, 0), (0, 3)),
]

CASES = [
    Case("mm", T(2, 3), T(3, 4), dtypes=SIGNED),
    Case("mm", T(3, 2), T(4, 3), call=lambda lib, a, b: a.t() @ b.t(), dtypes=SIGNED),
    Case("addmm", T(4), T(2, 3), T(3, 4), beta=2, alpha=3, dtypes=SIGNED),
    Case(
        "addmm", Fixed(np.float32(math.nan)), T(2, 3), T(3, 4), beta=0, dtypes=SINGLE[:1], grads=0
    ),
    Case("bmm", T(2, 2, 3), T(2, 3, 4), dtypes=SIGNED),
    *each("baddbmm addbmm", T(2, 4), T(3, 2, 3), T(3, 3, 4), beta=2, alpha=3, dtypes=SIGNED),
    Case("mv", T(2, 3), T(3), dtypes=SIGNED),
    Case("addmv", T(2), T(2, 3), T(3), beta=2, alpha=3, dtypes=SIGNED),
    Case("addr", T(2, 3), T(2), T(3), beta=2, alpha=3, dtypes=SIGNED),
    *each("dot vdot outer ger inner kron", T(3), T(3), dtypes=SIGNED),
    *[Case("matmul", T(*left), T(*right), dtypes=SIGNED) for left, right in PRODUCTS],
    *[Case("einsum", *arguments, dtypes=SIGNED) for arguments in EQUATIONS],
    Case("tensordot", T(2, 3, 4), T(4, 3, 2), ([1, 2], [1, 0]), dtypes=SIGNED),
    *each("kron inner", T(2, 3), T(2, 2, 3), dtypes=SIGNED),
    *each("cross linalg.cross linalg.vecdot", T(2, 3), T(2, 3), dtypes=INEXACT),
    Case("trace", T(3, 4), dtypes=SINGLE),
    Case("linalg.diagonal", T(2, 3, 4), offset=1),
    Case("linalg.multi_dot", [T(2), T(2, 5), T(5, 1), T(1, 3)], dtypes=SIGNED),
    factored("chain_matmul", T(2, 3), T(3, 4), T(4, 2)),
    *[Case("cdist", T(2, 3, 4), T(2, 4), p, dtypes=SINGLE[:1], grads=1) for p in (1, 2, math.inf)],
    Case("cdist", T(26, 4), T(2, 4), dtypes=SINGLE[:1]),
    Case("linalg.vander", T(2, 3), dtypes=NUMBERS[::2]),
    Case("vander", T(3), 4, dtypes=NUMBERS[::2], grads=0),
    *[
        factored(name, solvable(*shape))
        for name in ("linalg.inv", "linalg.inv_ex", "linalg.det", "linalg.slogdet", "linalg.cond")
        for shape in ((3, 3), (5, 2, 2))
    ],
    factored("logdet", definite(2, 3, 3)),
    Case("det", T(3, 3, transform=lambda a: a * [1, 0, 1]), dtypes=("float64",)),
    *[factored("linalg.solve", solvable(2, 3, 3), T(*b)) for b in ((3,), (2, 3), (4, 1, 3, 2))],
    factored("linalg.solve_ex", solvable(3, 3), T(2, 3), left=False),
    factored("linalg.solve_triangular", LOWER, T(3, 2), upper=False),
    factored(
        "linalg.solve_triangular", T(5, 2, 2), T(3, 2), upper=True, left=False, unitriangular=True
    ),
    factored("triangular_solve", T(3, 2), LOWER, False, True),
    factored("linalg.cholesky", definite(2, 3, 3)),
    factored("linalg.cholesky_ex", definite(3, 3), upper=True),
    factored("cholesky_solve", T(3, 2), LOWER),
    factored("cholesky_inverse", LOWER),
    *[
        factored(f"linalg.{name}", solvable(*shape))
        for name in ("lu", "lu_factor", "qr", "svdvals", "pinv", "matrix_rank")
        for shape in SHAPES
    ],
    *[factored("linalg.svd", solvable(*shape), call=rebuilt_from_svd) for shape in SHAPES],
    factored("svd", solvable(3, 4), compute_uv=False),
    factored("linalg.lu_solve", solvable(2, 3, 3), T(3, 2), call=lu_solved),
    factored("linalg.lu_solve", solvable(3, 3), T(2, 3), call=lu_solved, left=False, adjoint=True),
    factored("geqrf", solvable(4, 3), grads=0),
    factored("linalg.householder_product", T(4, 3, low=-1, high=1), T(2, low=0, high=1), grads=1),
    factored("ormqr", T(4, 3, low=-1, high=1), T(3, low=0, high=1), T(2, 4), False, True, grads=1),
    factored("linalg.eigvalsh", definite(2, 3, 3)),
    factored("linalg.eigh", T(3, 3), call=hermitian(lambda lib, a: lib.linalg.eigh(a)[1].abs())),
    factored("linalg.eigvals", T(3, 3), call=lambda lib, a: lib.linalg.eigvals(a).exp().sum()),
    factored("linalg.eig", T(3, 3), call=lambda lib, a: lib.linalg.eig(a)[1].abs().sum(1)),
    factored("linalg.lstsq", solvable(4, 3), T(4, 2), driver="gels"),
    factored("linalg.lstsq", solvable(2, 3), T(2), driver="gelsd", grads=0),
    factored("linalg.lstsq", solvable(1, 2, 3), T(2, 2, 2), driver="gelsd", grads=0),
    factored("linalg.tensorinv", T(4, 2, 2), 1),
    factored("linalg.tensorsolve", T(2, 2, 4), T(2, 2)),
    *[factored("linalg.matrix_power", solvable(2, 3, 3), n) for n in (-2, 0, 1, 5)],
    factored("linalg.matrix_exp", T(2, 3, 3)),
    *[factored("linalg.matrix_norm", T(2, 3, 4), p) for p in ("fro", "nuc", 1, -2, math.inf)],
    factored("linalg.norm", T(3, 4), 1, keepdim=True),
    factored("linalg.ldl_factor_ex", T(2, 4, 4), hermitian=False, grads=0),
    factored(
        "linalg.ldl_solve",
        definite(4, 4),
        T(2, 4, 2),
        call=lambda lib, a, b: lib.linalg.ldl_solve(
            *lib.linalg.ldl_factor(a, hermitian=True), b, hermitian=True
        ),
        grads=0,
    ),
]

"""Linear algebra, as in `torch.linalg`."""

from tensorlab._base.errors import LinAlgError
from tensorlab._ops.linalg.contractions import linalg_cross as cross
from tensorlab._ops.linalg.contractions import multi_dot, vecdot
from tensorlab._ops.linalg.elimination import lu, lu_factor, lu_factor_ex, lu_solve
from tensorlab._ops.linalg.indefinite import ldl_factor, ldl_factor_ex, ldl_solve
from tensorlab._ops.linalg.inverses import (
    det,
    inv,
    inv_ex,
    slogdet,
    solve,
    solve_ex,
    tensorinv,
    tensorsolve,
)
from tensorlab._ops.linalg.least_squares import lstsq, matrix_rank, pinv
from tensorlab._ops.linalg.matrix_functions import (
    cond,
    diagonal,
    matrix_exp,
    matrix_norm,
    matrix_power,
    norm,
    vander,
)
from tensorlab._ops.linalg.orthogonal import householder_product, qr
from tensorlab._ops.linalg.products import matmul
from tensorlab._ops.linalg.spectra import eig, eigh, eigvals, eigvalsh, svd, svdvals
from tensorlab._ops.linalg.triangular import cholesky, cholesky_ex, solve_triangular
from tensorlab._ops.reductions.norms import vector_norm

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "ldl_factor",
    "ldl_factor_ex",
    "ldl_solve",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]

"""Products of matrices and tensors, and the linear algebra of the top-level namespace."""

from tensorlab._ops.linalg.contractions import *
from tensorlab._ops.linalg.distances import *
from tensorlab._ops.linalg.products import *

__all__ = [
    "addbmm",
    "addmm",
    "addmv",
    "addmv_",
    "addr",
    "baddbmm",
    "bmm",
    "cdist",
    "chain_matmul",
    "cross",
    "dot",
    "einsum",
    "ger",
    "inner",
    "kron",
    "matmul",
    "mm",
    "mv",
    "outer",
    "tensordot",
    "trace",
    "vdot",
]

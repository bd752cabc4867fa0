"""Products of matrices and tensors, and the linear algebra of the top-level namespace."""

from tensorlab._ops.linalg.products import *

__all__ = [
    "addbmm",
    "addmm",
    "addmv",
    "addmv_",
    "addr",
    "baddbmm",
    "bmm",
    "dot",
    "ger",
    "matmul",
    "mm",
    "mv",
    "outer",
    "vdot",
]

"""Tuned stand-ins for primitives' references, one family a file.

Each takes the arguments of its primitive's `forward`, and returns NotImplemented to leave the call
to that. The choice rests on sizes, layouts and dtypes alone.
"""

from tensorlab._backends.cpu.kernels import (
    matmul,
    norms,
    optimizers,
    pointwise,
    reductions,
    softmax,
)
from tensorlab._backends.cpu.kernels.table import KERNELS

__all__ = ["KERNELS", "matmul", "norms", "optimizers", "pointwise", "reductions", "softmax"]

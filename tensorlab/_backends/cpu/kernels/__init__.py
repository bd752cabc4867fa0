"""Tuned stand-ins for primitives' references, one family a file.

Each takes the arguments of its primitive's `forward`, and returns NotImplemented to leave the call
to that. The choice rests on sizes, layouts and dtypes alone.
"""

from tensorlab._backends.cpu.kernels import (  # noqa: F401  Each registers its kernels.
    attention,
    channel_norms,
    convolution,
    matmul,
    norms,
    optimizers,
    pointwise,
    pooling,
    recurrent,
    reductions,
    resampling,
    rows,
    softmax,
)
from tensorlab._backends.cpu.kernels.table import KERNELS

__all__ = ["KERNELS"]

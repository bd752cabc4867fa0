"""The gradient of an embedding."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from tensorlab._backends.array_module import Array
from tensorlab._backends.cuda.kernels.launching import Kernel, dense, takes, wide

_BACKWARD = Kernel("embedding.cu", "embedding_backward")


def embedding_backward(
    grad: Array, indices: Array, count: int, padding: int, by_frequency: bool
) -> Any:
    if by_frequency or not takes(grad):
        return NotImplemented
    width, indices = grad.shape[-1], dense(indices, np.dtype("i8"))
    result = cupy.zeros((count, width), wide(grad.dtype))
    _BACKWARD.over(grad.dtype, grad.size, width, count, padding, dense(grad), indices, result)
    return result

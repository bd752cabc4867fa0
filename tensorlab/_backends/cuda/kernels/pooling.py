"""Max and average pooling."""

from __future__ import annotations

import math
from typing import Any

import cupy
import numpy as np

from tensorlab._backends.array_module import Array
from tensorlab._backends.cuda.kernels.launching import Kernel, dense, takes, wide
from tensorlab._backends.cuda.kernels.windows import Shape, Window, describe

_MAX_POOL = Kernel("windows.cu", "max_pool")
_MAX_POOL_BACKWARD = Kernel("windows.cu", "max_pool_backward")
_AVG_POOL = Kernel("windows.cu", "avg_pool")
_AVG_POOL_BACKWARD = Kernel("windows.cu", "avg_pool_backward")


def max_pool(input: Array, window: Window, ceil_mode: bool) -> Any:
    counts = window.counts(input.shape[2:], ceil_mode)
    windows = describe(input.shape[2:], counts, window)
    if windows is None or not takes(input):
        return NotImplemented
    output, indices = (cupy.empty(input.shape[:2] + counts, each) for each in (input.dtype, "i8"))
    _MAX_POOL.over(input.dtype, output.size, windows, dense(input), output, indices)
    return output, indices


def max_pool_backward(grad: Array, indices: Array, shape: Shape) -> Any:
    if not takes(grad):
        return NotImplemented
    result = cupy.zeros(shape, wide(grad.dtype))
    sizes = math.prod(grad.shape[2:]), math.prod(shape[2:])
    indices = dense(indices, np.dtype("i8"))
    _MAX_POOL_BACKWARD.over(grad.dtype, grad.size, *sizes, dense(grad), indices, result)
    return result


def _average(kernel: Kernel, windows: Any, source: Array, shape: Shape, how: Any) -> Any:
    if windows is None or not takes(source):
        return NotImplemented
    result = cupy.empty(shape, source.dtype)
    division = how.count_include_pad, int(how.divisor or 0)
    kernel.over(source.dtype, result.size, windows, *division, dense(source), result)
    return result


def avg_pool(input: Array, how: Any) -> Any:
    counts = how.window.counts(input.shape[2:], how.ceil_mode)
    windows = describe(input.shape[2:], counts, how.window)
    return _average(_AVG_POOL, windows, input, input.shape[:2] + counts, how)


def avg_pool_backward(grad: Array, shape: Shape, how: Any) -> Any:
    windows = describe(shape[2:], grad.shape[2:], how.window)
    return _average(_AVG_POOL_BACKWARD, windows, grad, shape, how)

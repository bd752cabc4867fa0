"""Sums, extremes, spreads and norms along any axes, and the losses that end in one."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tensorlab._backends.cpu.jit import maths
from tensorlab._backends.cpu.jit.values import DOUBLE, Value, where
from tensorlab._backends.cpu.kernels.copies import (
    SMALL,
    identity,
    is_float,
    kept_shape,
    wide,
)
from tensorlab._backends.cpu.loops import Loop
from tensorlab._backends.cpu.pool import empty
from tensorlab._base.shapes import reduced_shape

_MOST_BINS = 1 << 28


def _reduce(
    how: str, a: np.ndarray, dims: tuple[int, ...], keepdim: bool, element: Any = None
) -> Any:
    result_type = a.dtype if element is None else element._numpy
    if a.size < SMALL or not is_float(a.dtype) or not is_float(result_type):
        return NotImplemented
    # The dispatcher would check a view, so it is the kernel that gets one.
    result = empty(reduced_shape(a.shape, dims, keepdim), result_type)
    kept = result.reshape(reduced_shape(a.shape, dims, True))
    if how == "mean":
        identity.reduce("sum", kept, (a,), a.size // result.size)
    else:
        identity.reduce(how, kept, (a,))
    return result


reduce_sum = functools.partial(_reduce, "sum")
reduce_mean = functools.partial(_reduce, "mean")
reduce_prod = functools.partial(_reduce, "prod")
reduce_max = functools.partial(_reduce, "max")
reduce_min = functools.partial(_reduce, "min")


def summed(formula: Loop, axes: tuple[int, ...], *operands: Any, mean: bool = False) -> np.ndarray:
    """A formula's sum or mean, in float32 at least. The first operand has the whole shape."""
    first = operands[0]
    result = np.empty(kept_shape(first.shape, axes), wide(first.dtype))
    formula.reduce("sum", result, operands, first.size // result.size if mean else 1)
    return result


def _square(x: Value) -> Value:
    return x * x


deviation = Loop(lambda x, mean: _square(x.to(DOUBLE) - mean), "deviation")
_NORMS: dict[float, Loop] = {1: Loop(abs, "magnitude"), 2: Loop(_square, "square")}
_powers = Loop(lambda x, peak: maths.exp(x - peak), "powers", 6)


def _declines(a: np.ndarray) -> bool:
    return a.size < SMALL or not is_float(a.dtype)


def _spread(root: bool, a: np.ndarray, dims: Any, keepdim: bool, correction: float) -> Any:
    count = math.prod([a.shape[dim] for dim in dims])
    if _declines(a) or count <= correction:
        return NotImplemented
    result, mean = (np.empty(kept_shape(a.shape, dims), np.float64) for _ in range(2))
    identity.reduce("sum", mean, (a,), count)
    deviation.reduce("sum", result, (a, mean))
    result /= count - correction
    result = np.sqrt(result) if root else result
    return result if keepdim else result.squeeze(dims)


var = functools.partial(_spread, False)
std = functools.partial(_spread, True)


def vector_norm(a: np.ndarray, p: float, dims: tuple[int, ...], keepdim: bool) -> Any:
    if _declines(a) or p not in _NORMS:
        return NotImplemented
    total = summed(_NORMS[p], dims, a)
    result = np.sqrt(total) if p == 2 else total
    return result if keepdim else result.squeeze(dims)


def logsumexp(a: np.ndarray, dims: tuple[int, ...], keepdim: bool) -> Any:
    if _declines(a):
        return NotImplemented
    peak = np.empty(kept_shape(a.shape, dims), wide(a.dtype))
    identity.reduce("max", peak, (a,))
    peak[np.isinf(peak)] = 0
    result = np.log(summed(_powers, dims, a, peak)) + peak
    return result if keepdim else result.squeeze(dims)


def _extreme_with_index(method: str, a: np.ndarray, dims: tuple[int, ...], keepdim: bool) -> Any:
    """Along rows, where reading each value at its index saves a second pass."""
    if a.size < SMALL or dims != (a.ndim - 1,) or not a.flags.c_contiguous:
        return NotImplemented
    if a.itemsize == 2:  # NumPy compares the half types slowly.
        return NotImplemented
    indices = getattr(a, method)(-1, keepdims=True)
    results = np.take_along_axis(a, indices, -1), indices
    return results if keepdim else tuple([each.squeeze(-1) for each in results])


max_with_index = functools.partial(_extreme_with_index, "argmax")
min_with_index = functools.partial(_extreme_with_index, "argmin")


def bincount(a: np.ndarray, weights: np.ndarray | None, minlength: int) -> Any:
    if a.size < SMALL or not (weights is None or weights.dtype.char in "fd"):
        return NotImplemented
    if a.min() < 0 or max(int(a.max()), minlength) > _MOST_BINS:
        return NotImplemented  # The reference says what is wrong.
    return np.bincount(a, weights, minlength)


def _huber(a: Value, b: Value, delta: Value, scale: Value) -> Value:
    error = abs(a - b)
    return where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta)) * scale


def _logit_entropy(a: Value, b: Value, weight: Value | None, positive: Value | None) -> Value:
    surprise = maths.maximum(-a, 0) + maths.log1p(maths.exp(-abs(a)))
    loss = (1 - b) * a + (surprise if positive is None else surprise * ((positive - 1) * b + 1))
    return loss if weight is None else loss * weight


def _as_operand(setting: Any) -> Any:
    return setting if setting is None or type(setting) is np.ndarray else float(setting)


def _loss(formula: Loop, a: np.ndarray, b: np.ndarray, reduction: str, *settings: Any) -> Any:
    arrays = [each for each in (b, *settings) if type(each) is np.ndarray]
    usual = is_float(a.dtype) and all(each.dtype == a.dtype for each in arrays)
    if a.size < SMALL or not usual or b.shape != a.shape:
        return NotImplemented
    operands = [a, b, *map(_as_operand, settings)]
    if reduction == "none":
        result = empty(a.shape, a.dtype)
        formula.map((result,), operands)
        return result
    result = empty((1,) * a.ndim, a.dtype)
    formula.reduce("sum", result, operands, a.size if reduction == "mean" else 1)
    return result.reshape(())


mse_loss = functools.partial(_loss, Loop(lambda a, b: (a - b) * (a - b), "mse"))
huber_loss = functools.partial(_loss, Loop(_huber, "huber"))
bce_with_logits = functools.partial(_loss, Loop(_logit_entropy, "logit_entropy", 8))

"""Sums, means and extremes along any axes, and the losses that end in one."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tensorlab._backends.cpu.jit import maths
from tensorlab._backends.cpu.jit.values import Value, where
from tensorlab._backends.cpu.kernels.copies import SMALL, identity, is_float, kept_shape
from tensorlab._backends.cpu.kernels.table import KERNELS, stands_in_for
from tensorlab._backends.cpu.loops import Loop
from tensorlab._backends.cpu.pool import empty


def _reduce(
    how: str, a: np.ndarray, dims: tuple[int, ...], keepdim: bool, element: Any = None
) -> Any:
    result_type = a.dtype if element is None else element._numpy
    if a.size < SMALL or not is_float(a.dtype) or not is_float(result_type):
        return NotImplemented
    result = empty(kept_shape(a.shape, dims), result_type)
    if how == "mean":
        identity.reduce("sum", result, (a,), result.size / a.size)
    else:
        identity.reduce(how, result, (a,))
    return result if keepdim else result.squeeze(dims)


for _how, _primitives in {
    "sum": ("Sum", "SumDims"),
    "mean": ("Mean", "MeanDims"),
    "max": ("Amax", "Max"),
    "min": ("Amin", "Min"),
}.items():
    KERNELS.update(dict.fromkeys(_primitives, functools.partial(_reduce, _how)))


def _huber(a: Value, b: Value, delta: Value, scale: Value) -> Value:
    error = abs(a - b)
    return where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta)) * scale


def _logit_entropy(a: Value, b: Value, weight: Value | None, positive: Value | None) -> Value:
    surprise = maths.maximum(-a, 0) + maths.log1p(maths.exp(-abs(a)))
    loss = (1 - b) * a + (surprise if positive is None else surprise * ((positive - 1) * b + 1))
    return loss if weight is None else loss * weight


def _as_operand(setting: Any) -> Any:
    return setting if setting is None or type(setting) is np.ndarray else float(setting)


def _loss(loop: Loop, a: np.ndarray, b: np.ndarray, reduction: str, *settings: Any) -> Any:
    arrays = [each for each in (b, *settings) if type(each) is np.ndarray]
    usual = is_float(a.dtype) and all(each.dtype == a.dtype for each in arrays)
    if a.size < SMALL or not usual or b.shape != a.shape:
        return NotImplemented
    operands = [a, b, *map(_as_operand, settings)]
    if reduction == "none":
        result = empty(a.shape, a.dtype)
        loop.map((result,), operands)
        return result
    result = empty((1,) * a.ndim, a.dtype)
    loop.reduce("sum", result, operands, 1 / a.size if reduction == "mean" else 1.0)
    return result.reshape(())


stands_in_for("MseLoss")(functools.partial(_loss, Loop(lambda a, b: (a - b) * (a - b), "mse")))
stands_in_for("HuberLoss", "SmoothL1Loss")(functools.partial(_loss, Loop(_huber, "huber")))
stands_in_for("BinaryCrossEntropyWithLogits")(
    functools.partial(_loss, Loop(_logit_entropy, "logit_entropy", 8))
)

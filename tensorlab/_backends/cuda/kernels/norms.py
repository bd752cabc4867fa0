"""Layer, RMS, group and batch norm."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import cupy

from tensorlab._backends.array_module import Array
from tensorlab._backends.cuda.kernels.launching import Kernel, around, dense, takes, wide

_NORM = Kernel("norms.cu", "standardize")
_FOLLOW_BATCH = Kernel("norms.cu", "follow_batch")
_FROZEN_BATCH_NORM = Kernel("norms.cu", "frozen_batch_norm")
_INPUT_GRADIENT = Kernel("norms.cu", "norm_input_gradient")
_PARAMETER_SUMS = Kernel("norms.cu", "norm_parameter_sums")
_ENOUGH_THREADS = 1 << 16

Needs = tuple[bool, ...]


class Layout(NamedTuple):
    """As `norms.cu` describes it. `rows` is how many means there are."""

    rows: int
    channels: int
    inner: int
    by_channel: bool = False


def _forward(
    layout: Layout,
    input: Array,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    mean: Array | None,
    rstd: Array,
    variance: Array | None = None,
) -> Array:
    """Return the output, and fill in the statistics."""
    output, rows = cupy.empty(input.shape, input.dtype), layout.rows
    _NORM.over_rows(
        *(input.dtype, rows, input.size // rows, *layout[1:], float(eps), dense(input)),
        *(dense(weight, rstd.dtype), dense(bias, rstd.dtype), output, mean, rstd, variance),
    )
    return output


def _backward(
    layout: Layout,
    grad: Array,
    input: Array,
    weight: Array | None,
    mean: Array | None,
    rstd: Array,
    parameter_shape: tuple[int, ...],
    needs: Needs,
) -> Any:
    if not takes(grad, input):
        return NotImplemented
    rows, channels, inner, _ = layout
    element, span, grads = input.dtype, input.size // rows, []
    grad, input = dense(grad), dense(input)
    mean, rstd, weight = (dense(each, wide(element)) for each in (mean, rstd, weight))
    if needs[0]:
        grads.append(cupy.empty(input.shape, element))
        _INPUT_GRADIENT.over_rows(
            element, rows, span, *layout[1:], grad, input, weight, mean, rstd, grads[0]
        )
    if any(needs[1:]):
        outer, apart = input.size // (channels * inner), inner == 1
        threads = channels if apart else channels * 256
        slices = max(min(_ENOUGH_THREADS // threads, outer // 8), 1)
        sums = cupy.empty((2, slices, *parameter_shape), rstd.dtype)
        _PARAMETER_SUMS.over_rows(
            *(element, slices * channels, -(-outer // slices) * inner, *layout[1:], outer, span),
            *(grad, input, mean, rstd, sums),
            apart=apart,
        )
        grads += [sums[at].sum(0) for at, needed in enumerate(needs[1:]) if needed]
    return grads


def _trailing(input: Array, count: int) -> Layout:
    return Layout(math.prod(input.shape[:-count]), math.prod(input.shape[-count:]), 1)


def _statistic(input: Array, count: int) -> Array:
    return cupy.empty(input.shape[:-count] + (1,) * count, wide(input.dtype))


def layer_norm(
    input: Array, weight: Array | None, bias: Array | None, count: int, eps: float
) -> Any:
    if not takes(input):
        return NotImplemented
    mean, rstd = _statistic(input, count), _statistic(input, count)
    return _forward(_trailing(input, count), input, weight, bias, eps, mean, rstd), mean, rstd


def layer_norm_backward(
    grad: Array,
    input: Array,
    weight: Array | None,
    mean: Array | None,
    rstd: Array,
    count: int,
    needs: Needs,
) -> Any:
    layout = _trailing(input, count)
    return _backward(layout, grad, input, weight, mean, rstd, input.shape[-count:], needs)


def rms_norm(input: Array, weight: Array | None, count: int, eps: float) -> Any:
    if not takes(input):
        return NotImplemented
    rstd = _statistic(input, count)
    return _forward(_trailing(input, count), input, weight, None, eps, None, rstd), rstd


def rms_norm_backward(
    grad: Array, input: Array, weight: Array | None, rstd: Array, count: int, needs: Needs
) -> Any:
    return layer_norm_backward(grad, input, weight, None, rstd, count, needs)


def _grouped(input: Array, groups: int) -> Layout:
    batch, channels, inner = around(input.shape, 1)
    return Layout(batch * groups, channels, inner)


def group_norm(
    input: Array, weight: Array | None, bias: Array | None, groups: int, eps: float
) -> Any:
    if not takes(input):
        return NotImplemented
    mean, rstd = (cupy.empty((len(input), groups), wide(input.dtype)) for _ in range(2))
    return _forward(_grouped(input, groups), input, weight, bias, eps, mean, rstd), mean, rstd


def group_norm_backward(
    grad: Array, input: Array, weight: Array | None, mean: Array, rstd: Array, needs: Needs
) -> Any:
    layout = _grouped(input, mean.shape[1])
    return _backward(layout, grad, input, weight, mean, rstd, input.shape[1:2], needs)


def _by_channel(input: Array) -> Layout:
    _, channels, inner = around(input.shape, 1)
    return Layout(channels, channels, inner, by_channel=True)


def batch_norm(
    input: Array,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array | None,
    running_var: Array | None,
    momentum: float,
    eps: float,
) -> Any:
    if not takes(input):
        return NotImplemented
    element, channels = wide(input.dtype), input.shape[1]
    mean, rstd, variance = (cupy.empty(channels, element) for _ in range(3))
    output = _forward(_by_channel(input), input, weight, bias, eps, mean, rstd, variance)
    running = running_mean, running_var
    moved = [dense(each, element) for each in running]
    seen = input.size // channels
    _FOLLOW_BATCH.over(input.dtype, channels, seen, float(momentum), mean, variance, *moved)
    for kept, new in zip(running, moved, strict=True):
        if kept is not None and kept is not new:
            kept[...] = new
    return output, mean, rstd


def frozen_batch_norm(
    input: Array,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array,
    running_var: Array,
    eps: float,
) -> Any:
    if not takes(input):
        return NotImplemented
    element, output = wide(input.dtype), cupy.empty(input.shape, input.dtype)
    weight, bias, mean = (dense(each, element) for each in (weight, bias, running_mean))
    rstd = 1 / cupy.sqrt(dense(running_var, element) + eps)
    sizes = around(input.shape, 1)[1:]
    _FROZEN_BATCH_NORM.over(
        input.dtype, input.size, *sizes, dense(input), weight, bias, mean, rstd, output
    )
    return output, mean, rstd


def batch_norm_backward(
    grad: Array,
    input: Array,
    weight: Array | None,
    mean: Array,
    rstd: Array,
    training: bool,
    needs: Needs,
) -> Any:
    if not training:
        return NotImplemented
    return _backward(_by_channel(input), grad, input, weight, mean, rstd, mean.shape, needs)

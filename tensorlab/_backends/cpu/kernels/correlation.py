"""Convolution as a matrix product that reads the image in place.

An element of the left operand lies at a pixel's offset plus a tap's, each from a table, so one
kernel serves any stride, dilation and number of dimensions, and no patch is ever copied out.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlab._backends.cpu.jit.flow import cases, ceil_div, loop, repeat
from tensorlab._backends.cpu.jit.kernel import Kernel, Task, parts_for, tasks_for
from tensorlab._backends.cpu.jit.memory import Pointer, Span
from tensorlab._backends.cpu.jit.target import LANES
from tensorlab._backends.cpu.jit.values import Value, Variable, smaller
from tensorlab._backends.cpu.kernels import tiles
from tensorlab._backends.cpu.kernels.copies import copy_into, dense, sum_over, zeros
from tensorlab._backends.cpu.kernels.tiles import TILE_ROWS, Matrix
from tensorlab._backends.cpu.pool import empty

_PIXEL_BLOCK = 96
_DEPTH_BLOCK = 256
_CHANNEL_BLOCK = 64
_PARTIAL_SUMS = 1 << 19  # The most elements that the weight gradient's partial sums may have.


class Axis(NamedTuple):
    """Along one dimension, output `i` reads the inputs `i * stride + tap`. Those outside are 0."""

    outputs: int
    stride: int
    taps: tuple[int, ...]


def axes_of(window: Any, counts: Sequence[int]) -> tuple[Axis, ...]:
    """From a (kernel, stride, padding, dilation) and the number of windows."""
    return tuple(
        Axis(count, stride, tuple(range(-pad, size * gap - pad, gap)))
        for count, size, stride, pad, gap in zip(counts, *window, strict=True)
    )


def _padded(image: np.ndarray, axes: Sequence[Axis]) -> tuple[np.ndarray, tuple[int, ...]]:
    """The image with as many zeros round it as the axes read, and how many come before it."""
    sizes = image.shape[2:]
    before = tuple(max(0, -min(axis.taps)) for axis in axes)
    reach = ((axis.outputs - 1) * axis.stride + max(axis.taps) + 1 for axis in axes)
    grown = tuple(low + max(pair) for low, *pair in zip(before, sizes, reach, strict=True))
    if grown == sizes:
        return dense(image), before
    result = zeros((*image.shape[:2], *grown), image.dtype)
    inside: Any = (slice(low, low + size) for low, size in zip(before, sizes, strict=True))
    copy_into(result[(..., *inside)], image)
    return result, before


@functools.lru_cache(maxsize=128)
def _offsets(
    channels: int, sizes: tuple[int, ...], before: tuple[int, ...], axes: tuple[Axis, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Where each output pixel's window starts, and where each channel's taps are within one."""
    pixels, taps = np.zeros((), np.int64), np.arange(channels, dtype=np.int64)
    for size, low, axis in zip(sizes, before, axes, strict=True):
        pixels = np.add.outer(pixels * size, np.arange(axis.outputs) * axis.stride)
        taps = np.add.outer(taps * size, np.array(axis.taps) + low)
    return pixels.ravel(), taps.ravel()


def _gathered_tile(
    image: Pointer, rows: Pointer, count: Value, steps: Pointer, depth: Value, panel: Pointer
) -> list[list[Variable]]:
    lines = [image + rows[smaller(i, count - 1)] for i in range(TILE_ROWS)]
    return tiles.multiply_tile(count, depth, lambda i, k: lines[i][steps[k]], panel)


@Kernel
def _pack_weights(
    task: Task, panels: Pointer, weights: Pointer, groups: Value, outputs: Value, depth: Value
) -> None:
    width = tiles.panel_width(panels.element)
    across = ceil_div(outputs, width)
    for panel in loop(*task.share(groups * across)):
        first = panel % across * width
        rows = Matrix(weights, depth).starting(panel // across * outputs + first)
        tiles.pack(panels + panel * depth * width, rows.T, depth, smaller(outputs - first, width))


@Kernel
def _correlate(
    task: Task,
    out: Pointer,
    image: Pointer,
    panels: Pointer,
    bias: Pointer | None,
    pixel_offsets: Pointer,
    tap_offsets: Pointer,
    batch: Value,
    groups: Value,
    group_size: Value,
    outputs: Value,
    pixels: Value,
    depth: Value,
) -> None:
    width = tiles.panel_width(out.element)
    across, blocks = ceil_div(outputs, width), ceil_div(pixels, _PIXEL_BLOCK)
    block = Pointer.on_stack(out.element, _PIXEL_BLOCK * width)
    for unit in loop(*task.share(batch * groups * blocks * across)):
        panel, first = unit % across, unit // across % blocks * _PIXEL_BLOCK
        slab = unit // (across * blocks)  # One group of one image.
        group, count = slab % groups, smaller(pixels - first, _PIXEL_BLOCK)
        channel = panel * width
        weights = panels + (group * across + panel) * depth * width
        for top in loop(0, count, TILE_ROWS):
            rows, height = pixel_offsets + (first + top), smaller(count - top, TILE_ROWS)
            source = image + slab * group_size
            sums = _gathered_tile(source, rows, height, tap_offsets, depth, weights)
            for j, at in enumerate(range(0, width, LANES)):
                span = Span.upto(channel + at, outputs)
                shift = None if bias is None else (bias + group * outputs)[span]
                for i, row in enumerate(sums):
                    block[Span((top + i) * width + at)] = (
                        row[j] if shift is None else row[j] + shift
                    )
        target = out + ((slab * outputs + channel) * pixels + first)
        tiles.transpose(target, pixels, block, width, count, smaller(outputs - channel, width))


@Kernel
def _gather_weights(
    task: Task, panels: Pointer, weights: Pointer, offsets: Pointer, *sizes: Value
) -> None:
    groups, outputs, depth, group_step, output_step = sizes
    width = tiles.panel_width(panels.element)
    across = ceil_div(outputs, width)
    for panel in loop(*task.share(groups * across)):
        first, source = panel % across * width, weights + panel // across * group_step
        # The padding repeats the last column.
        columns = [source + smaller(first + j, outputs - 1) * output_step for j in range(width)]
        for k in loop(depth):
            offset, target = offsets[k], panels + (panel * depth + k) * width
            for j, column in enumerate(columns):
                target[j] = column[offset]


@functools.lru_cache(maxsize=128)
def _element_offsets(shape: tuple[int, ...], strides: tuple[int, ...], size: int) -> np.ndarray:
    return np.array(strides) // size @ np.indices(shape).reshape(len(shape), -1)


def pack_transposed(weights: np.ndarray) -> np.ndarray:
    """Panels for weights (groups, outputs, ...) of any layout, with a column for each output."""
    groups, outputs, *rest = weights.shape
    sizes, size = (groups, outputs, math.prod(rest)), weights.itemsize
    panels = empty((groups, tiles.padded(outputs, weights.dtype), sizes[2]), weights.dtype)
    if weights.flags.c_contiguous:
        _pack_weights(tasks_for(panels.size), panels, weights, *sizes)
    else:
        offsets = _element_offsets(weights.shape[2:], weights.strides[2:], size)
        steps = [stride // size for stride in weights.strides[:2]]
        _gather_weights(tasks_for(2 * panels.size), panels, weights, offsets, *sizes, *steps)
    return panels


def correlate(
    image: np.ndarray, weights: np.ndarray, bias: np.ndarray | None, axes: tuple[Axis, ...]
) -> np.ndarray:
    """Slide `weights`, of shape (groups, outputs, channels, *taps), over a batch of images."""
    image, before = _padded(image, axes)
    batch, (groups, outputs, channels) = len(image), weights.shape[:3]
    pixels, taps = _offsets(channels, image.shape[2:], before, axes)
    panels = pack_transposed(weights)
    out = empty((batch, groups * outputs, *(axis.outputs for axis in axes)), image.dtype)
    sizes = (batch, groups, channels * math.prod(image.shape[2:]), outputs, pixels.size, taps.size)
    _correlate(tasks_for(out.size * taps.size // 8), out, image, panels, bias, pixels, taps, *sizes)
    return out


@Kernel
def _correlate_gradient(
    task: Task,
    partial: Pointer,
    image: Pointer,
    grad: Pointer,
    pixel_offsets: Pointer,
    tap_offsets: Pointer,
    parts: Value,
    batch: Value,
    groups: Value,
    group_size: Value,
    outputs: Value,
    pixels: Value,
    taps: Value,
) -> None:
    """`partial[part, group, tap, output]`, summed over that part of all the images' pixels."""
    width = tiles.panel_width(grad.element)
    row_length, blocks = ceil_div(outputs, width) * width, ceil_div(outputs, _CHANNEL_BLOCK)
    steps, panels = Pointer.on_stack(np.int64, _DEPTH_BLOCK), task.scratch
    for unit in loop(*task.share(parts * groups * blocks)):
        channel, group = unit % blocks * _CHANNEL_BLOCK, unit // blocks % groups
        channels = smaller(outputs - channel, _CHANNEL_BLOCK)
        totals = Matrix(partial + (unit // blocks * taps * row_length + channel), row_length)
        start, stop = task.cut(unit // (blocks * groups), parts).share(batch * pixels, LANES)
        for at in loop(0, _DEPTH_BLOCK * _CHANNEL_BLOCK, LANES):
            panels[Span(at)] = 0
        for first in loop(start, stop, _DEPTH_BLOCK):
            depth, done = smaller(stop - first, _DEPTH_BLOCK), Variable(0)
            with repeat() as leave_if:  # A block may span several small images.
                leave_if(done == depth)
                slab, pixel = (first + done) // pixels * groups + group, (first + done) % pixels
                count = smaller(pixels - pixel, depth - done)
                for k in loop(count):
                    steps[done + k] = slab * group_size + pixel_offsets[pixel + k]
                for left in loop(0, channels, width):
                    source = grad + ((slab * outputs + channel + left) * pixels + pixel)
                    target = panels + (left * _DEPTH_BLOCK + done * width)
                    rows = smaller(channels - left, width)
                    tiles.transpose(target, width, source, pixels, rows, count)
                done.add(count)
            for left in loop(0, channels, width):
                for top in loop(0, taps, TILE_ROWS):
                    height, panel = smaller(taps - top, TILE_ROWS), panels + left * _DEPTH_BLOCK
                    sums = _gathered_tile(image, tap_offsets + top, height, steps, depth, panel)
                    _accumulate(totals.starting(top, left), sums, height, first == start)


def _accumulate(totals: Matrix, sums: list[list[Variable]], height: Value, first: Value) -> None:
    for fresh in cases(first):
        # Spare rows are stored first, in the last row's place, and that then overwrites them.
        lines = [totals.row(smaller(i, height - 1)) for i in range(TILE_ROWS)]
        places = [(i, Span(j * LANES), j) for i in range(TILE_ROWS) for j in range(len(sums[0]))]
        values = [sums[i][j] if fresh else sums[i][j] + lines[i][at] for i, at, j in places]
        for (i, at, _), value in reversed(list(zip(places, values, strict=True))):
            lines[i][at] = value


def weight_gradient(
    image: np.ndarray, grad: np.ndarray, axes: tuple[Axis, ...], groups: int
) -> np.ndarray:
    """The gradient of `correlate` with respect to its weights."""
    image, before = _padded(image, axes)
    batch, channels, outputs = len(image), image.shape[1] // groups, grad.shape[1] // groups
    pixels, taps = _offsets(channels, image.shape[2:], before, axes)
    shape = (groups, taps.size, tiles.padded(outputs, image.dtype))
    cost = grad.size * taps.size // 8
    parts = parts_for(cost, min(_PARTIAL_SUMS // math.prod(shape), batch * pixels.size // 256))
    partial = empty((parts, *shape), image.dtype)
    sizes = (batch, groups, channels * math.prod(image.shape[2:]), outputs, pixels.size, taps.size)
    args = (partial, image, dense(grad), pixels, taps, parts, *sizes)
    scratch = _DEPTH_BLOCK * _CHANNEL_BLOCK * image.itemsize
    _correlate_gradient(tasks_for(cost), *args, scratch=scratch)
    total = partial if parts == 1 else sum_over(partial, (0,))
    by_output = dense(total[0, :, :, :outputs].transpose(0, 2, 1))
    return by_output.reshape(groups * outputs, channels, *(len(axis.taps) for axis in axes))

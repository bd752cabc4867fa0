"""Sliding windows that keep channels apart: pooling and depthwise convolution.

Planes are interleaved a vector's worth at a time, so each lane follows one channel. A table gives
the pixel under every tap of every window, so geometry costs nothing and small planes fill vectors.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorlab._backends.cpu.jit.flow import ceil_div, loop, spans
from tensorlab._backends.cpu.jit.kernel import Kernel, Task, tasks_for
from tensorlab._backends.cpu.jit.memory import Index, Pointer, Span
from tensorlab._backends.cpu.jit.target import LANES
from tensorlab._backends.cpu.jit.values import INT32, Value, Variable, fma, smaller, where
from tensorlab._backends.cpu.kernels import tiles
from tensorlab._backends.cpu.kernels.copies import INT64, dense, sum_over
from tensorlab._backends.cpu.kernels.correlation import Axis
from tensorlab._backends.cpu.pool import empty

_LARGEST_TABLE = 1 << 21
_ABREAST = 4  # Windows summed side by side, to hide each sum's latency.


class Windows(NamedTuple):
    """`table[window, tap]` is a pixel, or the plane's size where the tap falls outside it."""

    table: np.ndarray
    outputs: tuple[int, ...]
    has_empty_window: bool

    def launch(self, kernel: Kernel, planes: np.ndarray, size: int, *args: object) -> None:
        """Run a kernel of this file over a (batch, channels, ...) array's planes."""
        windows, taps = self.table.shape
        batch, channels = planes.shape[:2]
        scratch = (size + 1 + 3 * windows + taps) * LANES * planes.itemsize
        tasks = tasks_for(
            batch * channels * (size + self.table.size), batch * -(-channels // LANES)
        )
        kernel(tasks, *args, self.table, batch, channels, size, windows, taps, scratch=scratch)


@functools.lru_cache(maxsize=32)
def windows_of(sizes: tuple[int, ...], axes: tuple[Axis, ...]) -> Windows | None:
    """None if the table would be too large to keep."""
    entries = math.prod(axis.outputs * len(axis.taps) for axis in axes)
    if max(entries, math.prod(sizes)) > _LARGEST_TABLE:
        return None
    pixel, inside = np.zeros((1, 1), np.int64), np.ones((1, 1), bool)
    for size, axis in zip(sizes, axes, strict=True):
        along = np.add.outer(np.arange(axis.outputs) * axis.stride, axis.taps)[:, None]
        shape = (len(pixel) * axis.outputs, -1)
        pixel = (pixel[:, None, :, None] * size + along).reshape(shape)
        inside = (inside[:, None, :, None] & (along >= 0) & (along < size)).reshape(shape)
    table = np.where(inside, pixel, math.prod(sizes)).astype(np.int32)
    return Windows(table, tuple(axis.outputs for axis in axes), not inside.any(1).all())


class _Bundle(NamedTuple):
    """The planes that share vectors."""

    first: Value  # Among all planes.
    channel: Value
    planes: Value

    def read(
        self, target: Pointer, source: Pointer, size: Value, first: Index | None = None
    ) -> None:
        start = source + (self.first if first is None else first) * size
        tiles.transpose(target, LANES, start, size, self.planes, size)

    def write(self, target: Pointer, source: Pointer, size: Value) -> None:
        tiles.transpose(target + self.first * size, size, source, LANES, size, self.planes)


def _bundles(task: Task, batch: Value, channels: Value) -> Iterator[_Bundle]:
    across = ceil_div(channels, LANES)
    for unit in loop(*task.share(batch * across)):
        channel = unit % across * LANES
        yield _Bundle(
            unit // across * channels + channel, channel, smaller(channels - channel, LANES)
        )


def _at(pixel: Index) -> Span:
    return Span(pixel * LANES)


@Kernel
def _max_pool(
    task: Task, out: Pointer, indices: Pointer, x: Pointer, table: Pointer, *sizes: Value
) -> None:
    batch, channels, size, windows, taps = sizes
    plane = task.scratch
    largest, places, by_plane = (plane + (size + 1 + i * windows) * LANES for i in range(3))
    plane[_at(size)] = -math.inf
    for bundle in _bundles(task, batch, channels):
        bundle.read(plane, x, size)
        for window in loop(windows):
            best, place = Variable(-math.inf, x.kind, LANES), Variable(0, x.kind, LANES)
            first = Variable(size)  # Where a window of nothing but -inf points.
            for tap in loop(taps):
                pixel = table[window * taps + tap]
                value = plane[_at(pixel)]
                wins = (value > best) | (value != value)
                best.set(where(wins, value, best))
                place.set(where(wins, pixel, place))  # As a float, which holds it exactly.
                first.set(smaller(first, pixel))
            largest[_at(window)] = best
            places[_at(window)] = where(best == -math.inf, first, place)
        bundle.write(out, largest, windows)
        tiles.transpose(by_plane, windows, places, LANES, windows, bundle.planes)
        for at in spans(bundle.planes * windows):
            (indices + bundle.first * windows)[at] = by_plane[at].to(INT32)


def max_pool(x: np.ndarray, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    """Each window's largest element and its place in the plane."""
    rank = len(windows.outputs)
    shape, size = (*x.shape[:-rank], *windows.outputs), math.prod(x.shape[-rank:])
    out, indices, planes = empty(shape, x.dtype), empty(shape, INT64), dense(x).reshape(1, -1, size)
    windows.launch(_max_pool, planes, size, out, indices, planes)
    return out, indices


@Kernel
def _unpool(
    task: Task, out: Pointer, grad: Pointer, indices: Pointer, planes: Value, *sizes: Value
) -> None:
    size, windows = sizes
    for plane in loop(*task.share(planes)):
        target = out + plane * size
        for at in spans(size):
            target[at] = 0
        for window in loop(plane * windows, (plane + 1) * windows):
            pixel = indices[window]
            inside = (pixel >= 0) & (pixel < size)
            pixel = where(inside, pixel, 0)
            target[pixel] = target[pixel] + where(inside, grad[window], 0)


def unpool(grad: np.ndarray, indices: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """Add each element of `grad` at its index in a plane of zeros."""
    leading, windows = grad.shape[: -len(sizes)], math.prod(grad.shape[-len(sizes) :])
    out = empty((*leading, *sizes), grad.dtype)
    counts = (math.prod(leading), math.prod(sizes), windows)
    _unpool(tasks_for(out.size + 4 * grad.size), out, dense(grad), dense(indices), *counts)
    return out


def _tap_weights(bundle: _Bundle, target: Pointer, weights: Pointer | None, taps: Value) -> None:
    if weights is not None:
        return bundle.read(target, weights, taps, bundle.channel)
    for tap in loop(taps):
        target[_at(tap)] = 1


@Kernel
def _weighted_sums(
    task: Task,
    out: Pointer,
    x: Pointer,
    weights: Pointer | None,
    bias: Pointer | None,
    divisors: Pointer | None,
    table: Pointer,
    *sizes: Value,
) -> None:
    batch, channels, size, windows, taps = sizes
    plane, results = task.scratch, task.scratch + (size + 1) * LANES
    factors = results + windows * LANES
    plane[_at(size)] = 0
    for bundle in _bundles(task, batch, channels):
        bundle.read(plane, x, size)
        _tap_weights(bundle, factors, weights, taps)
        start = 0 if bias is None else bias[Span.upto(bundle.channel, channels)]
        for first in loop(0, windows, _ABREAST):
            chosen = [smaller(first + i, windows - 1) for i in range(_ABREAST)]
            rows = [table + window * taps for window in chosen]
            sums = [Variable(start, x.kind, LANES) for _ in chosen]
            for tap in loop(taps):
                factor = factors[_at(tap)]
                for total, row in zip(sums, rows, strict=True):
                    total.set(fma(plane[_at(row[tap])], factor, total))
            for total, window in zip(sums, chosen, strict=True):
                results[_at(window)] = total if divisors is None else total / divisors[window]
        bundle.write(out, results, windows)


def weighted_sums(
    x: np.ndarray,
    windows: Windows,
    weights: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    divisors: np.ndarray | None = None,
) -> np.ndarray:
    """Sum the windows of a batch: weights and bias go by channel, and divisors by window."""
    out, x = empty((*x.shape[:2], *windows.outputs), x.dtype), dense(x)
    windows.launch(_weighted_sums, x, math.prod(x.shape[2:]), out, x, weights, bias, divisors)
    return out


@Kernel
def _spread(
    task: Task,
    out: Pointer,
    grad: Pointer,
    weights: Pointer | None,
    divisors: Pointer | None,
    table: Pointer,
    *sizes: Value,
) -> None:
    batch, channels, size, windows, taps = sizes
    plane, given = task.scratch, task.scratch + (size + 1) * LANES
    factors = given + windows * LANES
    for bundle in _bundles(task, batch, channels):
        bundle.read(given, grad, windows)
        _tap_weights(bundle, factors, weights, taps)
        for pixel in loop(size + 1):
            plane[_at(pixel)] = 0
        for window in loop(windows):
            share = (
                given[_at(window)] if divisors is None else given[_at(window)] / divisors[window]
            )
            for tap in loop(taps):
                at = _at(table[window * taps + tap])
                plane[at] = fma(share, factors[_at(tap)], plane[at])
        bundle.write(out, plane, size)


def spread(
    grad: np.ndarray,
    windows: Windows,
    sizes: tuple[int, ...],
    weights: np.ndarray | None = None,
    divisors: np.ndarray | None = None,
) -> np.ndarray:
    """The gradient of `weighted_sums` with respect to its input."""
    out = empty((*grad.shape[:2], *sizes), grad.dtype)
    windows.launch(_spread, out, math.prod(sizes), out, dense(grad), weights, divisors)
    return out


@Kernel
def _tap_sums(
    task: Task, out: Pointer, x: Pointer, grad: Pointer, table: Pointer, *sizes: Value
) -> None:
    batch, channels, size, windows, taps = sizes
    plane, given = task.scratch, task.scratch + (size + 1) * LANES
    results = given + windows * LANES
    plane[_at(size)] = 0
    for bundle in _bundles(task, batch, channels):
        bundle.read(plane, x, size)
        bundle.read(given, grad, windows)
        for first in loop(0, taps, _ABREAST):
            chosen = [smaller(first + i, taps - 1) for i in range(_ABREAST)]
            sums = [Variable(0, x.kind, LANES) for _ in chosen]
            for window in loop(windows):
                factor, row = given[_at(window)], table + window * taps
                for total, tap in zip(sums, chosen, strict=True):
                    total.set(fma(plane[_at(row[tap])], factor, total))
            for total, tap in zip(sums, chosen, strict=True):
                results[_at(tap)] = total
        bundle.write(out, results, taps)


def tap_sums(x: np.ndarray, grad: np.ndarray, windows: Windows) -> np.ndarray:
    """The gradient of `weighted_sums` with respect to its weights, as (channels, taps)."""
    each, x = empty((*x.shape[:2], windows.table.shape[1]), x.dtype), dense(x)
    windows.launch(_tap_sums, x, math.prod(x.shape[2:]), each, x, dense(grad))
    return sum_over(each, (0,))[0]

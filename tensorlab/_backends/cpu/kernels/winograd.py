"""3×3 convolution by Winograd's F(2×2, 3×3): 16 multiplications where the direct way takes 36.

A tile of 4×4 inputs is transformed by additions, multiplied place by place with the transformed
weights and summed over channels, and transformed back into 2×2 outputs. This smallest form is about
as accurate as the direct one; larger ones are not. It would turn an infinity into NaN, so a result
that is not finite is left to the direct kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlab._backends.cpu.jit.flow import cases, ceil_div, loop, when
from tensorlab._backends.cpu.jit.kernel import Kernel, Task, parts_for, tasks_for
from tensorlab._backends.cpu.jit.memory import Pointer, Span
from tensorlab._backends.cpu.jit.target import LANES
from tensorlab._backends.cpu.jit.values import Value, Variable, fold, larger, smaller
from tensorlab._backends.cpu.kernels import tiles
from tensorlab._backends.cpu.kernels.copies import FLOAT32, dense
from tensorlab._backends.cpu.kernels.correlation import Axis, pack_transposed
from tensorlab._backends.cpu.kernels.tiles import Matrix
from tensorlab._backends.cpu.pool import empty

_PANEL = 2 * LANES
_PLACES = 16
_SKEW = 16  # Added to a row's length, so that rows do not share their cache sets.
_TILES, _GRADIENT_TILES = 48, 96  # At a time.
_CHANNEL_BLOCK = 128
_PARTIAL_SUMS = 1 << 20


def _inputs(d: Sequence[Any]) -> list[Any]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]


def _weights(g: Sequence[Any]) -> list[Any]:
    return [g[0], (g[0] + g[2] + g[1]) * 0.5, (g[0] + g[2] - g[1]) * 0.5, g[2]]


def _outputs(m: Sequence[Any]) -> list[Any]:
    return [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]


def _outputs_transposed(y: Sequence[Any]) -> list[Any]:
    return [y[0], y[0] + y[1], y[0] - y[1], -y[1]]


def _weights_transposed(u: Sequence[Any]) -> list[Any]:
    both = (u[1] + u[2]) * 0.5
    return [u[0] + both, (u[1] - u[2]) * 0.5, both + u[3]]


def _both_ways(
    transform: Callable[[Sequence[Any]], list[Any]], size: int, read: Callable[[int, int], Value]
) -> list[Value]:
    """Transform a square's rows and then its columns. The result is flat, by rows."""
    rows = [transform([read(i, j) for j in range(size)]) for i in range(size)]
    columns = [transform(column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


class _Grid(NamedTuple):
    """The tiles of a batch. A band is one row of them."""

    batch: Any
    down: Any
    across: Any
    bands: Any  # At a time.

    def tiles(self, first: Value, count: Value) -> Iterator[tuple[Value, Value, Value]]:
        """Each tile's number among these, and its band and column."""
        for band in loop(first, first + count):
            for column in loop(self.across):
                yield (band - first) * self.across + column, band, column


def _grid(batch: int, axes: Sequence[Axis], at_a_time: int) -> _Grid:
    down, across = (-(-axis.outputs // 2) for axis in axes)
    return _Grid(batch, down, across, max(1, at_a_time // across))


@Kernel
def _interleave(task: Task, out: Pointer, image: Pointer, *sizes: Value) -> None:
    batch, channels, height, width, rows, columns, pitch, top, left = sizes
    first, last = larger(left, 0), smaller(left + width, columns)
    for line in loop(*task.share(batch * rows)):
        y, target = line % rows - top, out + line * columns * pitch
        inside = (y >= 0) & (y < height)
        for column in loop(columns):
            with when(~inside | (column < first) | (column >= last) | (pitch != channels)):
                for at in loop(0, pitch, LANES):
                    target[Span(column * pitch + at)] = 0
        with when(inside):
            source = image + ((line // rows * channels * height + y) * width + first - left)
            corner = target + first * pitch
            tiles.transpose(corner, pitch, source, height * width, channels, last - first)


def _channels_last(
    image: np.ndarray, rows: int, columns: int, before: Sequence[int], multiple: int
) -> np.ndarray:
    """(batch, rows, columns, channels), with zeros wherever the image is not."""
    channels = image.shape[1]
    out = empty((len(image), rows, columns, channels + -channels % multiple), FLOAT32)
    _interleave(tasks_for(out.size), out, dense(image), *image.shape, *out.shape[1:], *before)
    return out


def _padded_input(image: np.ndarray, grid: _Grid, axes: Sequence[Axis]) -> np.ndarray:
    before = [-min(axis.taps) for axis in axes]
    return _channels_last(image, 2 * grid.down + 2, 2 * grid.across + 2, before, LANES)


def _transform_inputs(
    out: Matrix, image: Pointer, pitch: Value, grid: _Grid, first: Value, count: Value
) -> None:
    line = (2 * grid.across + 2) * pitch
    for tile, band, column in grid.tiles(first, count):
        corner = image + (2 * (band + band // grid.down) * line + 2 * column * pitch)
        for at in loop(0, pitch, LANES):
            square = Matrix(corner + at, line, pitch)
            values = _both_ways(_inputs, 4, square.vector)
            for place, value in enumerate(values):
                out.row(tile)[Span(place * pitch + at)] = value


@Kernel
def _transform_weights(
    task: Task, out: Pointer, panels: Pointer, flipped: bool, count: Value, channels: Value
) -> None:
    """From (panel, channel, tap, lane) to (panel, place, channel, lane)."""
    for unit in loop(*task.share(count * channels)):
        target = out + (unit // channels * _PLACES * channels + unit % channels) * _PANEL
        for at in loop(0, _PANEL, LANES):
            taps = Matrix(panels + (unit * 9 * _PANEL + at), 3 * _PANEL, _PANEL)
            if flipped:
                taps = Matrix(taps.data + 8 * _PANEL, -3 * _PANEL, -_PANEL)
            for place, value in enumerate(_both_ways(_weights, 3, taps.vector)):
                target[Span(place * channels * _PANEL + at)] = value


@Kernel
def _correlate(
    task: Task, out: Pointer, spoilt: Pointer, image: Pointer, weights: Pointer, *rest: Any
) -> None:
    bias, channels, pitch, outputs, height, width, groups = rest[:7]
    grid = _Grid(*rest[7:])
    most, line = grid.bands * grid.across, 2 * grid.across * _PANEL
    products = Matrix(task.scratch, _PLACES * _PANEL + _SKEW)
    pixels = products.data + most * products.row_step
    inputs = Matrix(pixels + 4 * most * _PANEL, _PLACES * pitch + _SKEW)
    check, total = Variable(0, task.real, LANES), grid.batch * grid.down
    for unit in loop(*task.share(ceil_div(total, grid.bands) * groups)):
        first = unit // groups * grid.bands
        count = smaller(total - first, grid.bands)
        _transform_inputs(inputs, image, pitch, grid, first, count)
        for channel in loop(*task.cut(unit % groups, groups).share(outputs, _PANEL), _PANEL):
            for place in loop(_PLACES):
                panel = weights + (channel * _PLACES + place * _PANEL) * channels
                sides = products.starting(0, place * _PANEL), inputs.starting(0, place * pitch)
                tiles.multiply_packed(*sides, panel, (count * grid.across, _PANEL, channels))
            for tile, band, column in grid.tiles(first, count):
                corner = pixels + (2 * (band - first) * line + 2 * column * _PANEL)
                for at in loop(0, _PANEL, LANES):
                    square = Matrix(products.row(tile) + at, 4 * _PANEL, _PANEL)
                    for pixel, value in enumerate(_both_ways(_outputs, 4, square.vector)):
                        if bias is not None:
                            value = value + bias[Span.upto(channel + at, outputs)]
                        corner[Span(pixel // 2 * line + pixel % 2 * _PANEL + at)] = value
                        check.set(check + value * 0)
            for row in loop(2 * first, 2 * (first + count)):
                item, y = row // (2 * grid.down), row % (2 * grid.down)
                with when(y < height):
                    target = out + ((item * outputs + channel) * height + y) * width
                    source, planes = pixels + (row - 2 * first) * line, outputs - channel
                    sizes = width, smaller(planes, _PANEL)
                    tiles.transpose(target, height * width, source, _PANEL, *sizes)
    with when(fold(check) != 0):
        spoilt[0] = True


def _suits(image: np.ndarray, outputs: int, axes: Sequence[Axis]) -> bool:
    if len(axes) != 2 or image.dtype != FLOAT32 or min(image.shape[1], outputs) < 16:
        return False
    steps = {tuple(tap - axis.taps[0] for tap in axis.taps) for axis in axes}
    plain = steps in ({(0, 1, 2)}, {(0, -1, -2)}) and all(axis.stride == 1 for axis in axes)
    # Transforming the weights has to be worth it.
    pixels = len(image) * axes[0].outputs * axes[1].outputs
    return plain and pixels >= 384 and min(axis.outputs for axis in axes) >= 6


def correlate(image: np.ndarray, weights: np.ndarray, bias: Any, axes: Sequence[Axis]) -> Any:
    """What `correlation.correlate` gives for one group, or None."""
    outputs, channels = weights.shape[:2]
    if not _suits(image, outputs, axes):
        return None
    grid, panels = _grid(len(image), axes, _TILES), pack_transposed(weights[None])
    count, flipped = panels.shape[1] // _PANEL, axes[0].taps[0] > axes[0].taps[1]
    transformed = empty((count, _PLACES, channels, _PANEL), FLOAT32)
    _transform_weights(tasks_for(transformed.size), transformed, panels, flipped, count, channels)
    image = _padded_input(image, grid, axes)
    out = empty((len(image), outputs, axes[0].outputs, axes[1].outputs), FLOAT32)
    tasks, spoilt = tasks_for(out.size * channels // 2), np.zeros((), np.bool_)
    groups = max(1, min(tasks * grid.bands // (grid.batch * grid.down), count // 4))
    sizes = (channels, image.shape[3], *out.shape[1:], groups, *grid)
    scratch = 4 * grid.bands * grid.across * (20 * _PANEL + _PLACES * image.shape[3] + 2 * _SKEW)
    _correlate(tasks, out, spoilt, image, transformed, bias, *sizes, scratch=scratch)
    return None if spoilt else out


@Kernel
def _correlate_gradient(
    task: Task, partial: Pointer, image: Pointer, grad: Pointer, *rest: Any
) -> None:
    """`partial[part, place, channel, output]`, for that part of the tiles."""
    parts, channels, pitch, outputs = rest[:4]
    grid = _Grid(*rest[4:])
    most, line = grid.bands * grid.across, 2 * grid.across * outputs
    block = _CHANNEL_BLOCK * most + _SKEW  # One place's panels.
    panels = task.scratch
    inputs = Matrix(panels + _PLACES * block, _PLACES * pitch + _SKEW)
    blocks = ceil_div(outputs, _CHANNEL_BLOCK)
    for unit in loop(*task.share(parts * blocks)):
        left = unit % blocks * _CHANNEL_BLOCK
        width = smaller(outputs - left, _CHANNEL_BLOCK)
        start, stop = task.cut(unit // blocks, parts).share(grid.batch * grid.down)
        for first in loop(start, stop, grid.bands):
            count = smaller(stop - first, grid.bands)
            depth = count * grid.across
            _transform_inputs(inputs, image, pitch, grid, first, count)
            for tile, band, column in grid.tiles(first, count):
                corner = grad + (2 * band * line + 2 * column * outputs + left)
                for at in loop(0, width, LANES):
                    target = panels + (at // _PANEL * _PANEL * depth + tile * _PANEL + at % _PANEL)
                    square = Matrix(corner + at, line, outputs)
                    values = _both_ways(_outputs_transposed, 2, square.vector)
                    for index, value in enumerate(values):
                        target[Span(index * block)] = value
            for place in loop(_PLACES):
                row = (unit // blocks * _PLACES + place) * channels
                total = Matrix(partial, outputs).starting(row, left)
                sides = inputs.starting(0, place * pitch).T, panels + place * block
                for fresh in cases(first == start):
                    so_far = None if fresh else total
                    tiles.multiply_packed(total, *sides, (channels, width, depth), so_far)


@Kernel
def _finish_gradient(
    task: Task, out: Pointer, partial: Pointer, parts: Value, channels: Value, outputs: Value
) -> None:
    """From (part, place, channel, output) to (channel, tap, output)."""
    plane = channels * outputs
    for channel in loop(*task.share(channels)):
        for at in loop(0, outputs, LANES):
            sums = [Variable(0, task.real, LANES) for _ in range(9)]
            for part in loop(parts):
                corner = partial + (part * _PLACES * plane + channel * outputs + at)
                square = Matrix(corner, 4 * plane, plane)
                for total, value in zip(
                    sums, _both_ways(_weights_transposed, 4, square.vector), strict=True
                ):
                    total.add(value)
            for tap, total in enumerate(sums):
                out[Span((channel * 9 + tap) * outputs + at)] = total


def weight_gradient(image: np.ndarray, grad: np.ndarray, axes: Sequence[Axis]) -> Any:
    """What `correlation.weight_gradient` gives for one group, or None."""
    channels, outputs = image.shape[1], grad.shape[1]
    if not _suits(image, outputs, axes):
        return None
    grid = _grid(len(image), axes, _GRADIENT_TILES)
    image = _padded_input(image, grid, axes)
    grad = _channels_last(grad, 2 * grid.down, 2 * grid.across, (0, 0), _PANEL)
    shape, cost = (_PLACES, channels, grad.shape[3]), grad.size * channels // 2
    room = max(_PARTIAL_SUMS // (_PLACES * channels * grad.shape[3]), 2)
    parts = parts_for(cost, min(room, grid.batch * grid.down // (2 * grid.bands)))
    partial = empty((parts, *shape), FLOAT32)
    sizes = (parts, channels, image.shape[3], grad.shape[3], *grid)
    each = _PLACES * (_CHANNEL_BLOCK + image.shape[3]) + _SKEW
    scratch = 4 * (grid.bands * grid.across * each + _PLACES * _SKEW)
    _correlate_gradient(tasks_for(cost), partial, image, grad, *sizes, scratch=scratch)
    by_tap = empty((channels * 9, grad.shape[3]), FLOAT32)
    _finish_gradient(tasks_for(partial.size), by_tap, partial, parts, *shape[1:])
    result = dense(by_tap[:, :outputs].T).reshape(outputs, channels, 3, 3)
    return result if np.isfinite(result).all() else None

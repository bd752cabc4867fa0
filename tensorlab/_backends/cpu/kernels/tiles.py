"""The matrix product inside matmul, convolution, attention and the recurrent layers.

The right operand is packed into panels, `panel_width` columns wide, in blocks that fit the L2
cache. A tile of six rows by one panel then stays in registers for a whole pass along the depth.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorlab._backends.cpu.jit.flow import cases, ceil_div, loop, spans, when
from tensorlab._backends.cpu.jit.kernel import routine
from tensorlab._backends.cpu.jit.memory import Index, Pointer, Span
from tensorlab._backends.cpu.jit.target import LANES
from tensorlab._backends.cpu.jit.values import (
    Operand,
    Value,
    Variable,
    convert,
    fma,
    fold,
    larger,
    smaller,
    transposed,
    where,
)

TILE_ROWS = 6
_SQUARE = 8
FEW_ROWS = 3  # Up to here, packing the right operand costs more than it saves.
_STREAMS = 8  # Rows of a large operand that are read side by side.
_BLOCK_DEPTH = 256
_BLOCK_ROW_BYTES = 1024
_STRIPS, _STRIP_SIZE = 8, _BLOCK_DEPTH * TILE_ROWS + 16
SCRATCH_BYTES = _BLOCK_DEPTH * _BLOCK_ROW_BYTES  # What `multiply` needs.


def panel_width(element: np.dtype[Any]) -> int:
    """Two registers' worth."""
    return LANES if element.itemsize == 8 else 2 * LANES


def padded(columns: int, element: np.dtype[Any]) -> int:
    """`columns`, rounded up to whole panels."""
    return columns + -columns % panel_width(element)


class Matrix:
    """A strided matrix inside a kernel."""

    def __init__(self, data: Pointer, row_step: Index, column_step: Index = 1) -> None:
        self.data = data
        self.row_step = row_step
        self.column_step = column_step

    @property
    def parts(self) -> tuple[Pointer, Index, Index]:
        return self.data, self.row_step, self.column_step

    @property
    def T(self) -> Matrix:
        return Matrix(self.data, self.column_step, self.row_step)

    def row(self, index: Index) -> Pointer:
        return (self.data + index * self.row_step).stepping(self.column_step)

    def vector(self, row: Index, column: Index) -> Value:
        """The contiguous elements that start at this place."""
        return self.data[Span(row * self.row_step + column * self.column_step)]

    def starting(self, row: Index, column: Index = 0) -> Matrix:
        start = self.data + (row * self.row_step + column * self.column_step)
        return Matrix(start, self.row_step, self.column_step)


def _clipped(start: Index, stop: Index) -> Iterator[Span]:
    """The vector at `start`, masked only if it runs past `stop`."""
    for whole in cases(convert(start + LANES, "i64") <= stop):
        yield Span(start) if whole else Span.upto(start, stop)


@routine
def transpose(
    target: Pointer, target_step: Value, source: Pointer, step: Value, rows: Value, columns: Value
) -> None:
    """`target[j * target_step + i] = source[i * step + j]`, for `i < rows` and `j < columns`."""
    for whole in cases((rows >= _SQUARE) & (columns >= _SQUARE)):
        if not whole:
            for i in loop(rows):
                for j in loop(columns):
                    target[j * target_step + i] = source[i * step + j]
            continue
        for next_top in loop(0, rows, _SQUARE):
            for next_left in loop(
                0, columns, _SQUARE
            ):  # The last squares overlap their neighbours.
                top, left = smaller(next_top, rows - _SQUARE), smaller(next_left, columns - _SQUARE)
                square = [
                    source[Span((top + at) * step + left, None, _SQUARE)] for at in range(_SQUARE)
                ]
                for at, column in enumerate(transposed(square)):
                    target[Span((left + at) * target_step + top, None, _SQUARE)] = column


@routine
def _pack(
    panels: Pointer, data: Pointer, row_step: Value, column_step: Value, depth: Value, count: Value
) -> None:
    width = panel_width(panels.element)
    whole = count // width * width
    vectors = range(0, width, LANES)
    with when(whole < count):  # Leftovers in the padding could be slow denormals.
        for place in loop(0, depth * width, LANES):
            panels[Span(whole * depth + place)] = 0
    with when(column_step == 1):
        for top in loop(0, depth, 8):  # A few rows at a time, so that both sides stream.
            for left in loop(0, whole, width):
                for k in loop(top, smaller(top + 8, depth)):
                    source = data + (k * row_step + left)
                    source.prefetch(8 * row_step)
                    for at in vectors:
                        panels[Span(left * depth + k * width + at)] = source[Span(at)]
        with when(whole < count):
            for k in loop(depth):
                for at in vectors:
                    row = (data + k * row_step)[Span.upto(whole + at, count)]
                    panels[Span(whole * depth + k * width + at)] = row
    with when(column_step != 1):
        for left in loop(0, count, width):
            panel, source = panels + left * depth, data + left * column_step
            columns = smaller(count - left, width)
            for by_columns in cases(row_step == 1):
                if by_columns:
                    transpose(panel, width, source, column_step, columns, depth)
                else:
                    for k in loop(depth):
                        for j in loop(columns):
                            panel[k * width + j] = source[k * row_step + j * column_step]


def pack(panels: Pointer, b: Matrix, depth: Index, columns: Index) -> None:
    """Lay out `b` as whole panels, one after another."""
    _pack(panels, *b.parts, depth, columns)


def multiply_tile(
    rows: Value, depth: Value, left: Callable[[int, Value], Value], panel: Pointer
) -> list[list[Variable]]:
    """Sum `left(i, k) * panel[k]` over k, for each row i. An odd row out is read twice."""
    width = panel_width(panel.element)
    vectors = range(0, width, LANES)
    sums = [[Variable(0, panel.kind, LANES) for _ in vectors] for _ in range(TILE_ROWS)]
    for height in range(2, TILE_ROWS + 1, 2):
        with when((rows + 1) // 2 == height // 2):
            for k in loop(depth):
                right = [panel[Span(k * width + at)] for at in vectors]
                for i in range(height):
                    factor = left(i, k).splat(LANES)
                    for total, vector in zip(sums[i], right, strict=True):
                        total.set(fma(factor, vector, total))
    return sums


@routine
def _multiply_packed(
    c: Pointer,
    c_step: Value,
    a: Pointer,
    row_step: Value,
    column_step: Value,
    panels: Pointer,
    panel_depth: Value,
    height: Value,
    count: Value,
    depth: Value,
    alpha: Value,
    addend: Pointer,
    addend_step: Value,
) -> None:
    width = panel_width(panels.element)
    adds = addend_step >= 0
    strips = Pointer.on_stack(a.element, _STRIPS * _STRIP_SIZE)
    # A transposed operand has a cache line for every step of the depth, and those may all collide.
    copies = (row_step == 1) & (column_step % 64 == 0) & (depth <= _BLOCK_DEPTH) & (count > width)
    for top in loop(0, height, TILE_ROWS):
        rows, strip = smaller(height - top, TILE_ROWS), top // TILE_ROWS % _STRIPS
        source = a + top * row_step
        with when(copies & (strip == 0)):
            _copy_strips(strips, Matrix(source, column_step), height - top, depth)
        source = Pointer.either(copies, strips + strip * _STRIP_SIZE, source)
        step = where(copies, TILE_ROWS, column_step)
        lines = [source + smaller(i, rows - 1) * row_step for i in range(TILE_ROWS)]
        for left in loop(0, count, width):
            corner, extra = c + (top * c_step + left), addend + (top * addend_step + left)
            for i in range(TILE_ROWS):
                corner.prefetch(i * c_step + width - 1)
            sums = multiply_tile(
                rows,
                depth,
                lambda i, k, lines=lines, step=step: lines[i][k * step],  # type: ignore[misc]
                panels + left * panel_depth,
            )
            tile = Matrix(corner, c_step), Matrix(extra, addend_step)
            _store_tile(*tile, sums, rows, count - left, alpha, adds)


def _copy_strips(strips: Pointer, columns: Matrix, height: Value, depth: Value) -> None:
    """Each store spills into the next step's place, which is written afterwards."""
    chosen = [Span.upto(strip * TILE_ROWS, height) for strip in range(_STRIPS)]
    for k in loop(depth):
        for line in range(0, _STRIPS * TILE_ROWS + 16, 16):
            columns.row(k + 12).prefetch(line)
        for strip, at in enumerate(chosen):
            strips[Span(strip * _STRIP_SIZE + k * TILE_ROWS)] = columns.row(k)[at]


def _store_tile(
    c: Matrix,
    addend: Matrix,
    sums: list[list[Variable]],
    rows: Value,
    columns: Value,
    alpha: Value,
    adds: Value,
) -> None:
    width = panel_width(c.data.element)
    places = [(i, j * LANES, total) for i, row in enumerate(sums) for j, total in enumerate(row)]
    for whole in cases((rows == TILE_ROWS) & (columns >= width)):
        if whole:
            for adding in cases(adds):
                for i, at, total in places:
                    span = Span(at)
                    c.row(i)[span] = (
                        fma(total, alpha, addend.row(i)[span]) if adding else total * alpha
                    )
            continue
        spill = Pointer.on_stack(c.data.element, TILE_ROWS * width)
        for i, at, total in places:
            spill[Span(i * width + at)] = total
        for row in loop(rows):
            for left in loop(0, smaller(columns, width), LANES):
                for span in _clipped(left, columns):
                    value = spill[Span(row * width + left)]
                    for adding in cases(adds):
                        c.row(row)[span] = (
                            fma(value, alpha, addend.row(row)[span]) if adding else value * alpha
                        )


def multiply_packed(
    c: Matrix,
    a: Matrix,
    panels: Pointer,
    sizes: tuple[Index, Index, Index],
    addend: Matrix | None = None,
    alpha: Operand = 1,
    packed_depth: Index | None = None,
) -> None:
    """`c = alpha * a @ panels + addend`, where `sizes` is c's height and width, and the depth.

    The rows of `c` and `addend` are contiguous, and they may be the same matrix. Give
    `packed_depth` if the panels are deeper than this product.
    """
    extra = (c.data, -1) if addend is None else (addend.data, addend.row_step)
    scale = convert(alpha, panels.kind)
    right = panels, sizes[2] if packed_depth is None else packed_depth
    _multiply_packed(c.data, c.row_step, *a.parts, *right, *sizes, scale, *extra)


def multiply_in_blocks(
    c: Matrix, a: Matrix, panels: Pointer, sizes: tuple[Index, Index, Index], addend: Matrix | None
) -> None:
    """`multiply_packed`, for panels that may not all fit the cache together."""
    height, count, depth = sizes
    width = panel_width(panels.element)
    block = larger(SCRATCH_BYTES // panels.element.itemsize // width // depth, 1) * width
    for left in loop(0, count, block):
        part = (height, smaller(count - left, block), depth)
        extra = addend and addend.starting(0, left)
        multiply_packed(c.starting(0, left), a, panels + left * depth, part, extra)


def multiply(
    c: Matrix,
    a: Matrix,
    b: Matrix,
    sizes: tuple[Index, Index, Index],
    scratch: Pointer,
    addend: Matrix | None = None,
    alpha: Operand = 1,
) -> None:
    """As `multiply_packed`, for any `b`. The depth is at least one."""
    height, count, depth = sizes
    block_width = _BLOCK_ROW_BYTES // scratch.element.itemsize
    block_depth = ceil_div(ceil_div(depth, ceil_div(depth, _BLOCK_DEPTH)), LANES) * LANES
    start = Matrix(c.data, -1) if addend is None else addend
    for left in loop(0, count, block_width):
        columns = smaller(count - left, block_width)
        target = c.starting(0, left)
        for k in loop(0, depth, block_depth):
            steps = smaller(depth - k, block_depth)
            pack(scratch, b.starting(k, left), steps, columns)
            so_far = Pointer.either(k == 0, start.data + left, target.data)
            extra = Matrix(so_far, where(k == 0, start.row_step, c.row_step))
            block = (height, columns, steps)
            multiply_packed(target, a.starting(0, k), scratch, block, extra, alpha)


def dot_columns(
    out: Matrix, a: Matrix, columns: Matrix, m: Value, k: Value, left: Value, right: Value
) -> None:
    """`out = a @ columns.T`, from column `left` to `right`, for an `a` of few rows."""
    # Far-apart columns make long streams, which the processor's prefetchers follow best.
    length = (right - left + _STREAMS - 1) // _STREAMS
    for first in loop(left, left + length):
        chosen = [smaller(first + j * length, right - 1) for j in range(_STREAMS)]
        for i in loop(m):
            sums = [Variable(0, out.data.kind, LANES) for _ in chosen]
            for at in spans(k):
                factor = a.row(i)[at]
                for total, j in zip(sums, chosen, strict=True):
                    total.set(fma(factor, columns.row(j)[at], total))
            for total, j in zip(sums, chosen, strict=True):
                out.row(i)[j] = fold(total)


def add_rows(
    out: Matrix, a: Matrix, b: Matrix, m: Value, k: Value, left: Value, right: Value
) -> None:
    """`out = a @ b`, likewise. Neither packs anything."""
    for i in loop(m):
        for at in spans(left, right):
            out.row(i)[at] = 0
    length = k // _STREAMS
    for count, firsts in ((_STREAMS, (0, length)), (1, (length * _STREAMS, k))):
        for first in loop(*firsts):
            chosen = [first + j * length for j in range(count)]
            for i in loop(m):
                factors = [a.row(i)[j].splat(LANES) for j in chosen]
                for at in spans(left, right):
                    total = out.row(i)[at]
                    for factor, j in zip(factors, chosen, strict=True):
                        total = fma(factor, b.row(j)[at], total)
                    out.row(i)[at] = total

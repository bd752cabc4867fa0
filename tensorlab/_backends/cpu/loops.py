"""Runs a formula over broadcast arrays of any layout, and stores its results or reduces them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlab._backends.cpu.jit import maths
from tensorlab._backends.cpu.jit.flow import ceil_div, loop, repeat, spans
from tensorlab._backends.cpu.jit.kernel import Kernel, Task, Variant, parts_for, tasks_for
from tensorlab._backends.cpu.jit.memory import Index, Pointer, Span
from tensorlab._backends.cpu.jit.target import LANES
from tensorlab._backends.cpu.jit.values import DOUBLE, Value, Variable, fold, smaller, write
from tensorlab._backends.cpu.pool import empty

_MOST_SCHEDULES = 512
_COLUMN_BLOCK = 1024
# A result this large would push its operands out of the cache, and be gone before it is read.
# Writing past the cache then saves reading each line first: a third of the traffic.
_STREAMED_BYTES = 24 << 20
_GENERAL = 2  # An innermost step other than -1, 0 and 1, which is read when the kernel runs.
_SHORT_ROW = 4
_SHORT_REDUCTION = 12  # Up to here, gathering from several rows beats folding a vector for each.
_ROWS_AT_ONCE = 4  # Combined before they meet a column's total, which is in memory.


class _Reducer(NamedTuple):
    start: float
    combine: Callable[[Value, Value], Value]
    finish: np.ufunc


_REDUCERS = {
    "sum": _Reducer(0.0, Value.__add__, np.add),
    "prod": _Reducer(1.0, Value.__mul__, np.multiply),
    "max": _Reducer(-math.inf, maths.maximum, np.maximum),
    "min": _Reducer(math.inf, maths.minimum, np.minimum),
}


class _Layout(NamedTuple):
    """What a loop nest is compiled for. Its table has a row for each dimension: the size, and then
    each array's step. The kept dimensions come first, then the reduced ones, then the innermost.
    """

    kept: int
    reduced: int
    inner_steps: tuple[int, ...]
    inner_reduced: bool
    short: bool  # Rows that would fill half a vector at most.


class _Schedule(NamedTuple):
    variant: Variant
    table: np.ndarray
    layout: _Layout
    size: int
    parts: int


def merged_dimensions(dimensions: list[list[int]]) -> list[list[int]]:
    """Join neighbours that every array walks as one."""
    merged: list[list[int]] = []
    for size, *steps in dimensions:
        if merged and merged[-1][1:] == [step * size for step in steps]:
            merged[-1] = [merged[-1][0] * size, *steps]
        elif size != 1:
            merged.append([size, *steps])
    return merged


def _arrange(
    shape: Sequence[int], arrays: Sequence[np.ndarray], reducing: bool
) -> tuple[np.ndarray, _Layout]:
    """Order the loops as memory is ordered. When reducing, the first array is the result."""
    columns = [np.broadcast_to(array, shape).strides for array in arrays]
    dimensions = [
        [size, *(own[dim] // array.itemsize for own, array in zip(columns, arrays, strict=True))]
        for dim, size in enumerate(shape)
    ]
    leader = max(range(reducing, len(arrays)), key=lambda at: arrays[at].size) + 1
    dimensions.sort(key=lambda dimension: -abs(dimension[leader]))
    *outer, inner = merged_dimensions(dimensions) or [[1] + [1] * len(arrays)]
    kept = [dimension for dimension in outer if dimension[1] or not reducing]
    reduced = [dimension for dimension in outer if reducing and not dimension[1]]
    if reducing and not inner[1] and inner[0] <= _SHORT_REDUCTION and kept and kept[-1][0] >= LANES:
        reduced.append(inner)
        inner = kept.pop()
    steps = tuple(step if step in (-1, 0, 1) else _GENERAL for step in inner[1:])
    short = inner[0] <= _SHORT_ROW and bool(outer)
    layout = _Layout(len(kept), len(reduced), steps, reducing and not inner[1], short)
    return np.array([*kept, *reduced, inner], np.int64), layout


class _Nest:
    """A loop nest's table, inside its kernel."""

    def __init__(self, table: Pointer, layout: _Layout, operands: Sequence[Any]) -> None:
        width, count = len(layout.inner_steps) + 1, layout.kept + layout.reduced + 1
        rows = [[table[row * width + at] for at in range(width)] for row in range(count)]
        self.kept, self.reduced = rows[: layout.kept], rows[layout.kept : -1]
        self.inner = rows[-1][0]
        steps: Iterator[Index] = (
            given if known == _GENERAL else known
            for known, given in zip(layout.inner_steps, rows[-1][1:], strict=True)
        )
        self.operands = [
            each.stepping(next(steps)) if isinstance(each, Pointer) else each for each in operands
        ]

    @staticmethod
    def count(dimensions: list[list[Value]]) -> Any:
        return math.prod(dimension[0] for dimension in dimensions)

    @staticmethod
    def moved(operands: list[Any], dimensions: list[list[Value]], index: Value) -> list[Any]:
        """The operands at a flat index into some of the dimensions."""
        for depth, (size, *steps) in reversed(list(enumerate(dimensions))):
            position, index = (index % size, index // size) if depth else (index, index)
            offsets = (position * step for step in steps)
            operands = [
                each.moved(next(offsets)) if isinstance(each, Pointer) else each
                for each in operands
            ]
        return operands

    def runs(self, start: Value, stop: Value) -> Iterator[tuple[Value, Value, Value]]:
        """Cover a flat range with parts of rows: each is a row, and a range along it."""
        row, left = Variable(start // self.inner), Variable(start % self.inner)
        with repeat() as leave_if:
            remaining = stop - row * self.inner
            leave_if(left >= remaining)
            yield row.get(), left.get(), smaller(remaining, self.inner)
            row.add(1)
            left.set(0)


def _read(operands: Sequence[Any], at: Span | Value) -> list[Any]:
    return [each[at] if isinstance(each, Pointer) else each for each in operands]


def _streams(at: int, result: np.ndarray, schedule: _Schedule, operands: Sequence[Any]) -> bool:
    whole_lines = schedule.layout.kept == 0 or schedule.table[-1, 0] % 64 == 0
    if not (result.flags.c_contiguous and whole_lines and result.ctypes.data % 128 == 0):
        return False
    arrays = (each for each in operands if type(each) is np.ndarray)
    in_order = schedule.layout.inner_steps[at] == 1 and result.itemsize >= 4
    return in_order and not any(np.may_share_memory(result, array) for array in arrays)


class Loop:
    """A formula of vectors, and its kernels.

    An operand is an array, a float, or a constant that the formula is compiled for.
    """

    def __init__(self, formula: Callable[..., Any], name: str, cost: int = 1) -> None:
        self._formula = formula
        self._cost = cost  # Of one element, in simple operations.
        self._mapping = Kernel(self._write_map, name)
        self._reducing = Kernel(self._write_reduction, name)
        self._schedules: dict[tuple[Any, ...], _Schedule] = {}

    def map(
        self, results: Sequence[np.ndarray], operands: Sequence[Any], key: Any = None
    ) -> Variant:
        """Fill `results`, which have one shape and at least one element.

        A `key` is something shorter than the `signature` of all of them, which determines it.
        """
        everything = (*results, *operands)
        key = key or signature(everything)
        schedule = self._schedules.get(key)
        if schedule is None:
            arrays = [each for each in everything if type(each) is np.ndarray]
            table, layout = _arrange(results[0].shape, arrays, False)
            variant = self._mapping.variant((table, layout, len(results) * (False,), *everything))
            schedule = self._remember(key, _Schedule(variant, table, layout, results[0].size, 1))
        variant = schedule.variant
        if results[0].nbytes >= _STREAMED_BYTES:
            streams = tuple([_streams(*each, schedule, operands) for each in enumerate(results)])
            variant = self._mapping.variant((schedule.table, schedule.layout, streams, *everything))
        variant.run(
            tasks_for(schedule.size * self._cost), (schedule.table, None, None, *everything)
        )
        return variant

    def reduce(
        self, how: str, result: np.ndarray, operands: Sequence[Any], divisor: int = 1
    ) -> Variant:
        """Fill `result`, which is contiguous, and has size one along what is to be reduced.

        `how` is "sum", "prod", "max" or "min". The first two are kept in float64, and a sum is
        divided by `divisor`.
        """
        key = (how, *signature((result, *operands)))
        schedule = self._schedules.get(key) or self._remember(
            key, self._schedule_reduction(how, result, operands)
        )
        tasks = tasks_for(schedule.size * self._cost)
        if schedule.parts == 1:
            schedule.variant.run(
                tasks, (schedule.table, None, how, 1, result.size, divisor, result, *operands)
            )
            return schedule.variant
        partial = empty((schedule.parts, *result.shape), _PARTIAL)
        sizes = (schedule.parts, result.size)
        schedule.variant.run(
            tasks, (schedule.table, None, how, *sizes, divisor, partial, *operands)
        )
        result[...] = _REDUCERS[how].finish.reduce(partial)
        return schedule.variant

    def _schedule_reduction(
        self, how: str, result: np.ndarray, operands: Sequence[Any]
    ) -> _Schedule:
        arrays = [each for each in operands if type(each) is np.ndarray]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        table, layout = _arrange(shape, [result, *arrays], True)
        size = math.prod(shape)
        pieces = result.size if layout.inner_reduced else -(-result.size // _COLUMN_BLOCK)
        most = min(16 // pieces, size // result.size // 32)
        parts = parts_for(size * min(self._cost, 4) // 4, most)  # Joining them costs a NumPy call.
        target = result if parts == 1 else np.empty(0, _PARTIAL)
        variant = self._reducing.variant((table, layout, how, 1, 1, 1, target, *operands))
        return _Schedule(variant, table, layout, size, parts)

    def _remember(self, key: tuple[Any, ...], schedule: _Schedule) -> _Schedule:
        if len(self._schedules) >= _MOST_SCHEDULES:
            self._schedules.clear()
        self._schedules[key] = schedule
        return schedule

    def _write_map(
        self, task: Task, table: Pointer, layout: _Layout, streams: tuple[bool, ...], *operands: Any
    ) -> None:
        nest = _Nest(table, layout, operands)
        # Along one long run, several vectors at once hide the latency of a long formula.
        lanes = LANES * (4 if layout.kept == 0 and 1 < self._cost <= 8 else 1)
        for row, left, right in nest.runs(*task.share(nest.count(nest.kept) * nest.inner, 64)):
            here = nest.moved(nest.operands, nest.kept, row)
            for at in loop(left, right) if layout.short else spans(left, right, lanes):
                values = self._formula(*_read(here[len(streams) :], at))
                values = values if isinstance(values, list) else [values]
                for result, value, streamed in zip(here, values, streams, strict=False):
                    if streamed and isinstance(at, Span):
                        result.stream(at, value)
                    else:
                        result[at] = value
        if any(streams):
            write("fence seq_cst")

    def _write_reduction(
        self,
        task: Task,
        table: Pointer,
        layout: _Layout,
        how: str,
        parts: Value,
        part_size: Value,
        divisor: Value,
        *operands: Any,
    ) -> None:
        nest = _Nest(table, layout, operands)
        start, combine, _ = _REDUCERS[how]
        kinds = (each.kind for each in operands[1:] if isinstance(each, Pointer))
        real = next((kind for kind in kinds if kind in _ELEMENTS), task.real)
        kind = DOUBLE if how in ("sum", "prod") else real
        # The result may be float64 where the formula is not.
        nest.operands = [each.to(real) if type(each) is Value else each for each in nest.operands]

        def term(here: list[Any], at: Span) -> Value:
            return at.keep(self._formula(*_read(here[1:], at)).to(kind), start)

        blocks = 1 if layout.inner_reduced else ceil_div(nest.inner, _COLUMN_BLOCK)
        pieces, depth = nest.count(nest.kept) * blocks, nest.count(nest.reduced)
        for unit in loop(*task.share(parts * pieces)):
            part, piece = task.cut(unit // pieces, parts), unit % pieces
            base = nest.moved(nest.operands, nest.kept, piece // blocks)
            result = base[0].moved(part.index * part_size)
            if layout.inner_reduced:
                total = Variable(start, kind, 2 * LANES)
                for row, left, right in nest.runs(*part.share(depth * nest.inner, 64)):
                    here = nest.moved(base, nest.reduced, row)
                    for at in spans(left, right, total.lanes):
                        total.set(combine(term(here, at), total))  # Tests the term for NaN.
                result[0] = fold(total, combine) / divisor
                continue
            left = piece % blocks * _COLUMN_BLOCK
            right = smaller(left + _COLUMN_BLOCK, nest.inner)
            totals = Pointer.on_stack(_ELEMENTS[kind], _COLUMN_BLOCK) + -left
            for column in loop(left, right, LANES):
                totals[Span(column)] = start
            lanes = _SHORT_ROW if layout.short else LANES
            top, bottom = part.share(depth)
            for count in (_ROWS_AT_ONCE, 1) if self._cost == 1 else (1,):
                for row in loop(top, bottom - (count - 1), count):
                    rows = [nest.moved(base, nest.reduced, row + more) for more in range(count)]
                    for at in spans(left, right, lanes):
                        terms = functools.reduce(combine, [term(here, at) for here in rows])
                        whole = Span(at.start, None, lanes)
                        totals[whole] = combine(totals[whole], terms)
                top = bottom - (bottom - top) % count
            for at in spans(left, right):
                result[at] = totals[at] / divisor


_PARTIAL = np.dtype(np.float64)
_ELEMENTS = {"double": np.float64, "float": np.float32}


def signature(operands: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        [
            (each.dtype, each.shape, each.strides)
            if (kind := type(each)) is np.ndarray
            else kind
            if kind is float
            else each
            for each in operands
        ]
    )

"""Moving whole rows: embeddings, additions by index, joins and triangles."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tensorlab._backends.cpu.jit.flow import loop, spans, when
from tensorlab._backends.cpu.jit.kernel import Kernel, Task, tasks_for
from tensorlab._backends.cpu.jit.memory import Pointer
from tensorlab._backends.cpu.jit.target import LANES
from tensorlab._backends.cpu.jit.values import Value, Variable, larger, where
from tensorlab._backends.cpu.kernels.copies import (
    FLOAT32,
    FLOAT64,
    INT64,
    SMALL,
    as_bits,
    copy_into,
    dense,
    dense_or_none,
    is_float,
    wide,
    zeros,
)
from tensorlab._backends.cpu.kernels.lines import around
from tensorlab._backends.cpu.pool import empty
from tensorlab._backends.cpu.threads import get_num_threads

_LEAST = 4096
_TINY_PART = 256  # Elements. Below this, a second copy costs less than NumPy's set-up.
_MANY_PARTS = 16


def _in_range(index: np.ndarray, size: int) -> bool:
    """If not, the reference raises the error or counts from the end."""
    return bool(index.size) and index.min() >= 0 and index.max() < size


@Kernel
def _take_rows(
    task: Task, out: Pointer, table: Pointer, index: Pointer, count: Value, size: Value
) -> None:
    for row in loop(*task.share(count)):
        source = table + index[row] * size
        for at in spans(size):
            (out + row * size)[at] = source[at]


def embedding(weight: np.ndarray, indices: np.ndarray, padding: int, by_frequency: bool) -> Any:
    size = weight.shape[1] if weight.ndim == 2 and weight.flags.c_contiguous else 0
    if indices.size * size < 4 * SMALL or not is_float(weight.dtype):
        return NotImplemented
    if not _in_range(indices, len(weight)):
        return NotImplemented
    out = empty((*indices.shape, size), weight.dtype)
    _take_rows(tasks_for(out.size), out, weight, dense(indices), indices.size, size)
    return out


@Kernel
def _add_rows(task: Task, out: Pointer, values: Pointer, index: Pointer, *sizes: Value) -> None:
    """Each task owns some of the target's rows, so repeated indices add up in their own order."""
    outer, length, count, size = sizes
    low, high = task.share(outer * length)
    for item in loop(low // length, (high + length - 1) // length):
        for row in loop(count):
            place = item * length + index[row]
            with when((place >= low) & (place < high)):
                target, source = out + place * size, values + (item * count + row) * size
                for at in spans(size):
                    target[at] = target[at] + source[at]


def _add_at(out: np.ndarray, dim: int, index: np.ndarray, values: np.ndarray) -> None:
    sizes = math.prod(out.shape[:dim]), out.shape[dim], index.size, math.prod(out.shape[dim + 1 :])
    tasks = tasks_for(values.size, get_num_threads())
    _add_rows(tasks, out, dense(values), dense(index), *sizes)


def embedding_backward(
    grad: np.ndarray, indices: np.ndarray, count: int, padding: int, by_frequency: bool
) -> Any:
    if (
        grad.size < _LEAST
        or not is_float(grad.dtype)
        or by_frequency
        or not _in_range(indices, count)
    ):
        return NotImplemented
    out = zeros((count, grad.shape[-1]), wide(grad.dtype))
    _add_at(out, 0, indices, grad)
    if padding >= 0:
        out[padding] = 0
    return out


@Kernel
def _sum_bags(task: Task, mean: bool, out: Pointer, sizes: Pointer, *rest: Any) -> None:
    table, index, starts, scales, count, width, padding = rest
    for bag in loop(*task.share(count)):
        for at in spans(0, width, 2 * LANES):
            total, size = Variable(0, table.kind, at.lanes), Variable(0)
            for entry in loop(starts[bag], starts[bag + 1]):
                with when(index[entry] != padding):
                    row = (table + index[entry] * width)[at]
                    total.add(row if scales is None else row * scales[entry])
                    size.add(1)
            (out + bag * width)[at] = total / larger(size, 1) if mean else total
            sizes[bag] = size


def embedding_bag(
    weight: np.ndarray, indices: np.ndarray, offsets: np.ndarray | None, scales: Any, how: Any
) -> Any:
    width = weight.shape[1]
    if indices.size * width < _LEAST or not is_float(weight.dtype) or not weight.flags.c_contiguous:
        return NotImplemented
    if offsets is None:
        starts = np.arange(0, indices.size + 1, indices.shape[1])
    else:
        starts = np.append(offsets, indices.size)
        if starts[0] or (starts[1:] < starts[:-1]).any():
            return NotImplemented
    if not _in_range(indices, len(weight)):
        return NotImplemented
    results = empty((how.count, width), weight.dtype), empty((how.count,), INT64)
    arrays = *results, weight, dense(indices), starts, dense_or_none(scales)
    _sum_bags(tasks_for(indices.size * width), how.mean, *arrays, how.count, width, how.padding)
    return results


def _covers(index: np.ndarray, a: np.ndarray, dim: int) -> bool:
    """Whether the index has `a`'s shape in every other dimension."""
    return index.shape[:dim] == a.shape[:dim] and index.shape[dim + 1 :] == a.shape[dim + 1 :]


def _can_add(target: np.ndarray, values: Any) -> bool:
    usual = type(values) is np.ndarray and values.size >= _LEAST and values.dtype == target.dtype
    return usual and target.dtype in (FLOAT32, FLOAT64)


def _may_update(target: np.ndarray, *others: np.ndarray) -> bool:
    apart = not any(np.may_share_memory(target, other) for other in others)
    return apart and target.flags.c_contiguous and target.flags.writeable


def add_at(target: np.ndarray, key: Any, values: Any) -> bool:
    """`np.add.at`, where one dimension is indexed and the others are whole. False if it is not."""
    *whole, index = key if type(key) is tuple and key else (key,)
    if not all(type(each) is slice and each == slice(None) for each in whole):
        return False
    if type(index) is not np.ndarray or index.dtype.kind != "i" or not _can_add(target, values):
        return False
    dim = len(whole)
    if values.shape != target.shape[:dim] + index.shape + target.shape[dim + 1 :]:
        return False
    if not _may_update(target, index, values) or not _in_range(index, target.shape[dim]):
        return False
    _add_at(target, dim, index, values)
    return True


@Kernel
def _put_elements(
    task: Task, adds: bool, out: Pointer, values: Pointer, index: Pointer, *sizes: Value
) -> None:
    outer, length, count, inner = sizes
    for item in loop(*task.share(outer)):
        target = out + item * length * inner
        for row in loop(item * count, (item + 1) * count):
            for column in loop(inner):
                place = index[row * inner + column] * inner + column
                value = values[row * inner + column]
                target[place] = target[place] + value if adds else value


def scatter(a: np.ndarray, dim: int, index: np.ndarray, source: Any, reduce: Any) -> Any:
    return scatter_into(None, a, dim, index, source, reduce)


def scatter_into(out: Any, a: np.ndarray, dim: int, index: Any, source: Any, reduce: Any) -> Any:
    before, after = a.shape[:dim], a.shape[dim + 1 :]
    if not _covers(index, a, dim):
        return NotImplemented
    adds = reduce == "add"  # Otherwise it replaces.
    if not _can_add(a, source) or not index.ndim == source.ndim == a.ndim:
        return NotImplemented
    if not (out is None or (out is a and _may_update(a, index, source))):
        return NotImplemented
    if not _in_range(index, a.shape[dim]):
        return NotImplemented
    out, source = a.copy() if out is None else out, source[tuple(map(slice, index.shape))]
    line = index[(0,) * dim + (slice(None),) + (0,) * len(after)]
    if adds and line.size < index.size and not any(index.strides[:dim] + index.strides[dim + 1 :]):
        _add_at(out, dim, line, source)  # One index, expanded along the rows.
    else:
        sizes = math.prod(before), a.shape[dim], index.shape[dim], math.prod(after)
        _put_elements(tasks_for(4 * index.size), adds, out, dense(source), dense(index), *sizes)
    return out


@Kernel
def _pick_elements(task: Task, out: Pointer, a: Pointer, index: Pointer, *sizes: Any) -> None:
    outer, length, count, inner = sizes
    for item in loop(*task.share(outer)):
        source = a + item * length * (1 if inner is None else inner)
        for row in loop(item * count, (item + 1) * count):
            if inner is None:
                out[row] = source[index[row]]
                continue
            for column in loop(inner):
                out[row * inner + column] = source[index[row * inner + column] * inner + column]


def gather(a: np.ndarray, dim: int, index: np.ndarray) -> Any:
    if index.size < _LEAST or not a.flags.c_contiguous or not is_float(a.dtype) or not a.ndim:
        return NotImplemented
    if not _covers(index, a, dim) or not _in_range(index, a.shape[dim]):
        return NotImplemented
    out, (outer, length, inner) = empty(index.shape, a.dtype), around(a.shape, dim)
    sizes = outer, length, index.shape[dim], inner
    _pick_elements(tasks_for(2 * index.size), out, a, dense(index), *sizes)
    return out


def _concatenated(parts: tuple[np.ndarray, ...], dim: int, **result: Any) -> Any:
    """For many parts: NumPy checks their ranks and dtypes far sooner than a loop in Python."""
    try:
        return np.concatenate(parts, dim, casting="no", **result)
    except (TypeError, ValueError):  # A part has another dtype, or is an empty vector.
        return NotImplemented


def _end_to_end(parts: tuple[np.ndarray, ...], element: np.dtype[Any]) -> np.ndarray | None:
    """The elements of tiny contiguous parts, which `bytes` joins in a quarter of NumPy's time."""
    if not (0 < parts[0].size < _TINY_PART and parts[-1].size < _TINY_PART):
        return None
    if [part.dtype for part in parts].count(element) < len(parts):
        return None
    try:
        return np.frombuffer(b"".join(parts), element)  # type: ignore[arg-type]
    except TypeError:  # A part is strided.
        return None


def cat(dim: int, element: Any, *parts: np.ndarray) -> Any:
    first = parts[0]
    if len(parts) >= _MANY_PARTS and first.size < SMALL:
        if dim == 0 and (joined := _end_to_end(parts, element._numpy)) is not None:
            return joined.reshape(-1, *first.shape[1:]).copy()
        return _concatenated(parts, dim, dtype=element._numpy)
    if sum([part.size for part in parts]) < 2 * SMALL * len(parts) or first.dtype.kind == "c":
        return NotImplemented
    if any(part.ndim != first.ndim or part.dtype != element._numpy for part in parts):
        return NotImplemented
    shape = list(first.shape)
    shape[dim] = sum([part.shape[dim] for part in parts])
    out, start = empty(tuple(shape), first.dtype), 0
    for part in parts:
        copy_into(out[(slice(None),) * dim + (slice(start, start + part.shape[dim]),)], part)
        start += part.shape[dim]
    return out


def stack(dim: int, element: Any, *parts: np.ndarray) -> Any:
    shape = parts[0].shape
    if parts[0].size >= 2 * SMALL:
        return cat(dim, element, *[np.expand_dims(part, dim) for part in parts])
    if len(parts) < _MANY_PARTS:
        return NotImplemented
    if dim == 0 and (flat := _end_to_end(parts, element._numpy)) is not None:
        return flat.reshape(len(parts), *shape).copy()
    if dim == len(shape):
        return NotImplemented
    out = empty((*shape[:dim], len(parts), *shape[dim:]), element._numpy)
    joined = out.reshape(*shape[:dim], len(parts) * shape[dim], *shape[dim + 1 :])
    return NotImplemented if _concatenated(parts, dim, out=joined) is NotImplemented else out


@Kernel
def _keep_triangle(task: Task, lower: bool, out: Pointer, a: Pointer, *sizes: Value) -> None:
    count, rows, columns, diagonal = sizes
    for row in loop(*task.share(count)):
        edge = row % rows + diagonal
        for at in spans(columns):
            kept = at.positions() <= edge if lower else at.positions() >= edge
            (out + row * columns)[at] = where(kept, (a + row * columns)[at], 0)


def _triangle(lower: bool, a: np.ndarray, diagonal: int) -> Any:
    if a.size < SMALL or a.itemsize > 8:
        return NotImplemented
    out, (rows, columns) = empty(a.shape, a.dtype), a.shape[-2:]
    sizes = a.size // columns, rows, columns, max(-rows, min(diagonal, columns))
    _keep_triangle(tasks_for(a.size), lower, as_bits(out), as_bits(dense(a)), *sizes)
    return out


tril = functools.partial(_triangle, True)
triu = functools.partial(_triangle, False)

"""Matrix products. They share the other kernels' threads, which BLAS's own would fight."""

from __future__ import annotations

import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from tensorlab._backends.cpu.jit.flow import loop, spans
from tensorlab._backends.cpu.jit.kernel import Kernel, Task, Variant, tasks_for
from tensorlab._backends.cpu.jit.memory import Pointer
from tensorlab._backends.cpu.jit.target import LANES
from tensorlab._backends.cpu.jit.values import Value, fma
from tensorlab._backends.cpu.kernels import tiles
from tensorlab._backends.cpu.kernels.copies import cast, dense, is_float, wide
from tensorlab._backends.cpu.kernels.tiles import Matrix
from tensorlab._backends.cpu.pool import empty
from tensorlab._backends.cpu.threads import get_num_threads
from tensorlab._base.shapes import Shape

# Multiplications. Below this, BLAS keeps to one thread. Apple's has hardware that we cannot reach.
_LEAST_WORK = float("inf") if sys.platform == "darwin" else 1 << 18


@Kernel
def _product(
    task: Task,
    c: Pointer,
    a: Pointer,
    b: Pointer,
    addend: Pointer | None,
    addend_step: Value,
    alpha: Value,
    batch: Value,
    down: Value,
    across: Value,
    m: Value,
    n: Value,
    k: Value,
    *steps: Value,
) -> None:
    for piece in loop(*task.share(batch * down * across)):
        item, cell = piece // (down * across), piece % (down * across)
        top, bottom = task.cut(cell // across, down).share(m, tiles.TILE_ROWS)
        left, right = task.cut(cell % across, across).share(n, tiles.panel_width(c.element))
        tiles.multiply(
            Matrix(c + item * m * n, n).starting(top, left),
            Matrix(a + item * steps[0], *steps[1:3]).starting(top),
            Matrix(b + item * steps[3], *steps[4:6]).starting(0, left),
            (bottom - top, right - left, k),
            task.scratch,
            None if addend is None else Matrix(addend, addend_step).starting(top, left),
            alpha,
        )


@Kernel
def _few_rows(
    task: Task,
    c: Pointer,
    a: Pointer,
    b: Pointer,
    addend: Pointer | None,
    addend_step: Value,
    alpha: Value,
    by_columns: bool,
    batch: Value,
    across: Value,
    m: Value,
    n: Value,
    k: Value,
    *steps: Value,
) -> None:
    """Read `b` once, in the order that it is stored: this is bound by memory."""
    for piece in loop(*task.share(batch * across)):
        item = piece // across
        left, right = task.cut(piece % across, across).share(n, 2 * LANES)
        out = Matrix(c + item * m * n, n)
        rows = Matrix(a + item * steps[0], steps[1])
        data = b + item * steps[3]
        if by_columns:
            tiles.dot_columns(out, rows, Matrix(data, steps[5]), m, k, left, right)
        else:
            tiles.add_rows(out, rows, Matrix(data, steps[4]), m, k, left, right)
        for i in loop(m):
            for at in spans(left, right):
                extra = 0 if addend is None else (addend + i * addend_step)[at]
                out.row(i)[at] = fma(out.row(i)[at], alpha, extra)


def _grid(batch: int, m: int, n: int, k: int, threads: int) -> tuple[int, int, int]:
    """The tasks, and how many pieces each product is cut into down and across."""
    threads = max(1, min(threads, batch * m * n * k >> 18))
    if batch >= 4 * threads or batch % threads == 0:
        return min(batch, 4 * threads), 1, 1
    # Every piece packs its own columns and reads its own rows, so square ones do the least twice.
    cuts = [(down, threads // down) for down in range(threads, 0, -1) if threads % down == 0]
    down, across = min(cuts, key=lambda cut: m / cut[0] + n / cut[1])
    # Cores seldom run equally fast. Smaller pieces let the quick ones take over from the slow.
    if threads > 1 and m >= 384 * down:
        down *= 4
    elif threads > 1 and n >= 256 * across:
        across *= 4
    return batch * down * across, down, across


class _Plan(NamedTuple):
    shape: Shape  # Of the result.
    swaps: bool  # The operands change places.
    variant: Variant
    tasks: int
    addend_step: int
    sizes: tuple[int, ...]  # The kernel's arguments after `alpha`.
    scratch: int


@functools.lru_cache(maxsize=1024)
def _plan(
    element: np.dtype[Any],
    a_shape: Shape,
    a_strides: Shape,
    n: int,
    b_strides: Shape,
    addend_size: int | None,
    threads: int,
) -> _Plan:
    shape, (batch, m, k) = (*a_shape[:-1], n), (1, *a_shape)[-3:]
    strides = (0, *a_strides)[-3:] + (0, *b_strides)[-3:]
    steps = [stride // element.itemsize for stride in strides]
    addend_step = n if addend_size is not None and addend_size > n else 0
    if swaps := n == 1 and m > 1 and addend_size is None:  # A column is laid out just as a row is.
        m, n = 1, m
        steps = [steps[3], steps[5], steps[4], steps[0], steps[2], steps[1]]
    if m <= tiles.FEW_ROWS and steps[2] == 1 and 1 in steps[4:]:
        tasks = min(tasks_for(batch * n * k // 4), threads)
        kernel, scratch = _few_rows, 0
        sizes = steps[5] != 1, batch, 1 if batch % tasks == 0 else tasks, m, n, k, *steps
    else:
        tasks, down, across = _grid(batch, m, n, k, threads)
        kernel, scratch = _product, tiles.SCRATCH_BYTES
        sizes = batch, down, across, m, n, k, *steps
    array = np.empty(0, element)
    examples = array, array, array, None if addend_size is None else array, addend_step, 1.0
    variant = kernel.variant((*examples, *sizes))
    return _Plan(shape, swaps, variant, tasks, addend_step, sizes, scratch)


def product(
    a: np.ndarray, b: np.ndarray, addend: np.ndarray | None = None, alpha: float = 1.0
) -> np.ndarray:
    """`alpha * a @ b + addend`, for two matrices or two equal batches of them, none empty.

    All are float32 or all float64. `addend` is a contiguous row, or a contiguous matrix.
    """
    layouts = a.dtype, a.shape, a.strides, b.shape[-1], b.strides
    plan = _plan(*layouts, None if addend is None else addend.size, get_num_threads())
    shape, swaps, variant, tasks, addend_step, sizes, scratch = plan
    out = empty(shape, a.dtype)
    if swaps:
        a, b = b, a
    variant.run(tasks, (out, a, b, addend, addend_step, float(alpha), *sizes), scratch)
    return out


def _declines(a: np.ndarray, b: np.ndarray) -> bool:
    return a.size * b.shape[-1] < _LEAST_WORK or not is_float(a.dtype)


def _widened(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    element = wide(a.dtype)
    if a.dtype is element:
        return a, b
    return tuple(  # type: ignore[return-value]
        cast(each.mT, element).mT if each.strides[-2] < each.strides[-1] else cast(each, element)
        for each in (a, b)
    )


def mm(a: np.ndarray, b: np.ndarray) -> Any:
    return NotImplemented if _declines(a, b) else product(*_widened(a, b))


def mv(a: np.ndarray, b: np.ndarray) -> Any:
    result = mm(a, b[:, None])
    return result if result is NotImplemented else result[:, 0]


def addmm(bias: np.ndarray, a: np.ndarray, b: np.ndarray, beta: float, alpha: float) -> Any:
    if _declines(a, b):
        return NotImplemented
    a, b = _widened(a, b)
    shape = (a.shape[-2], b.shape[-1])
    if beta == 1 and bias.shape in (shape[1:], (1, shape[1]), shape):
        return product(a, b, dense(bias, a.dtype), float(alpha))
    result = product(a, b, None, float(alpha))
    if beta != 0:
        result += cast(bias, a.dtype) * beta
    return result

"""Kernels, which Python launches, and routines, which kernels call."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlab._backends.cpu import pool
from tensorlab._backends.cpu.jit import linker
from tensorlab._backends.cpu.jit.flow import ceil_div
from tensorlab._backends.cpu.jit.linker import Native, build
from tensorlab._backends.cpu.jit.memory import Index, Pointer
from tensorlab._backends.cpu.jit.values import DOUBLE, FLOAT, INT, Value, call, constant, smaller
from tensorlab._backends.cpu.jit.workers import MOST_ARGUMENTS, MOST_TASKS, Workers
from tensorlab._backends.cpu.threads import get_num_threads
from tensorlab._base.interrupts import Uninterrupted

_CACHE_LINE = 64
_HEADER = "ipi"  # The number of tasks, the scratch memory, and each thread's bytes of it.
_NO_SCRATCH = np.empty(0, np.uint8)
_GRAIN = 16384  # Simple operations that are worth a task of their own.


def tasks_for(cost: int, most: int = MOST_TASKS) -> int:
    """How many tasks to cut `cost` simple operations into, when the cut changes no result."""
    threads = get_num_threads()
    return 1 if threads == 1 else max(1, min(cost // _GRAIN, 4 * threads, most))


def parts_for(cost: int, most: int) -> int:
    """How many partial sums to keep. It ignores the thread count, so results do too."""
    wanted = max(1, min(cost // (4 * _GRAIN), most, 32))
    return 1 << (wanted.bit_length() - 1)


class Task:
    """One of the pieces that a launch is cut into."""

    def __init__(self, index: Value, count: Value, scratch: Value, real: np.dtype[Any]) -> None:
        self.index = index
        self.count = count
        self.real = DOUBLE if real == np.float64 else FLOAT  # The kind to compute in.
        self.scratch = Pointer.at(scratch, real)  # The running thread's own.

    def cut(self, index: Value, count: Value) -> Task:
        """Piece `index` of `count`, for sharing out one dimension of several."""
        piece = copy.copy(self)
        piece.index, piece.count = index, count
        return piece

    def share(self, total: Index, multiple: int = 1) -> tuple[Value, Value]:
        """This task's part of `range(total)`, starting at a multiple of `multiple`."""
        units = ceil_div(total, multiple)
        start, stop = (units * at // self.count * multiple for at in (self.index, self.index + 1))
        return smaller(start, total), smaller(stop, total)


@functools.cache
def _workers() -> Workers:
    pool.install()
    return Workers()


class Kernel:
    """A function of a `Task` and some arguments, compiled for each mix of types that it meets.

    An array arrives as a `Pointer` to its first element, and nothing checks its bounds. An int or
    a float arrives as a `Value`. Anything else, such as None or a bool, is a compile-time constant.
    """

    def __init__(self, body: Callable[..., None], name: str | None = None) -> None:
        self._body = body
        self._name = name or body.__name__
        self._variants: dict[tuple[Any, ...], Variant] = {}

    def __call__(self, tasks: int, *args: Any, scratch: int = 0) -> None:
        """Run `tasks` tasks, with `scratch` bytes for each thread."""
        self.variant(args).run(tasks, args, scratch)

    def variant(self, args: Sequence[Any]) -> Variant:
        key = tuple(
            [
                kind
                if (kind := type(arg)) in _NUMBERS
                else arg.dtype
                if kind is np.ndarray
                else arg
                for arg in args
            ]
        )
        found = self._variants.get(key)
        if found is None:
            found = self._variants[key] = Variant(self._name, self._body, args)
        return found


_NUMBERS = frozenset((int, float))
_CODES = {np.ndarray: "p", int: "i", float: "f"}


class Variant:
    """A kernel compiled for one mix of argument types."""

    def __init__(self, name: str, body: Callable[..., None], examples: Sequence[Any]) -> None:
        codes = _HEADER + "".join(_CODES.get(type(example), "-") for example in examples)
        if len(codes) > MOST_ARGUMENTS or any(isinstance(each, np.generic) for each in examples):
            raise TypeError(f"the kernel {name} got too many arguments, or a NumPy scalar")
        doubles = any(type(each) is np.ndarray and each.dtype == np.float64 for each in examples)

        def entry(address: Value, index: Value, thread: Value) -> None:
            words = Pointer.at(address, np.int64)
            scratch = ceil_div(words[1], _CACHE_LINE) * _CACHE_LINE + thread * words[2]
            task = Task(index, words[0], scratch, np.dtype(np.float64 if doubles else np.float32))
            places = enumerate(examples, len(_HEADER))
            body(task, *(_argument(example, words + at, task.real) for at, example in places))

        with Uninterrupted(), linker.lock:
            self._workers = _workers()
            self.native = build(name, [INT] * 3, entry)
        self._entry = self.native.address
        self._codes = codes.encode()

    def run(self, tasks: int, args: Sequence[Any], scratch: int = 0) -> None:
        workers = self._workers
        threads = 1 if tasks == 1 else min(tasks, get_num_threads())
        if threads > workers.started:
            workers.start(threads)
        if tasks > MOST_TASKS:
            raise ValueError(f"a kernel can have {MOST_TASKS} tasks at most, not {tasks}")
        memory = _NO_SCRATCH
        if scratch:
            scratch += -scratch % _CACHE_LINE
            memory = pool.empty((threads * scratch + _CACHE_LINE,), memory.dtype)
        workers.launch(
            (workers.state, threads, self._entry, self._codes, tasks, memory, scratch, *args)
        )


def _argument(example: Any, word: Pointer, real: str) -> Any:
    if type(example) is np.ndarray:
        return Pointer.at(word[0], example.dtype)
    if type(example) is float:
        return word[0].bits_as(DOUBLE).to(real)
    return word[0] if type(example) is int else example


def routine(body: Callable[..., None]) -> Callable[..., None]:
    """Compile `body` apart, so that the kernels that call it share its code and its compile time.

    Pointers, scalars and ints are passed when it runs. Anything else is a compile-time constant.
    """
    variants: dict[tuple[Any, ...], Native] = {}

    @functools.wraps(body)
    def caller(*given: Any) -> None:
        args = [constant(arg, INT) if type(arg) is int else arg for arg in given]
        passed: list[Any] = [
            getattr(arg, "address", arg) for arg in args if isinstance(arg, Pointer | Value)
        ]
        key = tuple(
            arg.element if isinstance(arg, Pointer) else arg.kind if isinstance(arg, Value) else arg
            for arg in args
        )

        def entry(*parameters: Value) -> None:
            remaining = iter(parameters)

            def received(arg: Any) -> Any:
                if isinstance(arg, Pointer):
                    return Pointer(next(remaining), arg.element)
                return next(remaining) if isinstance(arg, Value) else arg

            body(*map(received, args))

        if key not in variants:
            variants[key] = build(body.__name__, [value.kind for value in passed], entry)
        call(variants[key].symbol, "void", *passed)

    return caller

"""Loops and branches that happen when the kernel runs.

A Python `for` over one of these writes its body once for each thing yielded.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorlab._backends.cpu.jit.memory import Index, Span
from tensorlab._backends.cpu.jit.target import LANES
from tensorlab._backends.cpu.jit.values import INT, Value, Variable, convert, drafts, write


def _labels(count: int) -> list[str]:
    return [drafts[-1].fresh() for _ in range(count)]


def _jump(target: str, resume_at: str) -> None:
    write(f"br label {target}\n{resume_at[1:]}:")


def _fork(condition: Value, taken: str, otherwise: str) -> None:
    write(f"br {condition}, label {taken}, label {otherwise}\n{taken[1:]}:")


@contextmanager
def when(condition: Value) -> Iterator[None]:
    taken, after = _labels(2)
    _fork(condition, taken, after)
    yield
    _jump(after, after)


def cases(condition: Value) -> Iterator[bool]:
    """Write the body twice: for when `condition` holds, and for when it does not."""
    taken, otherwise, after = _labels(3)
    _fork(condition, taken, otherwise)
    yield True
    _jump(after, otherwise)
    yield False
    _jump(after, after)


@contextmanager
def repeat() -> Iterator[Callable[[Value], None]]:
    """Loop until the function that this gives is called with something true."""
    top, after = _labels(2)
    _jump(top, top)
    yield lambda condition: _fork(~condition, _labels(1)[0], after)
    _jump(top, after)


def loop(start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Value]:
    """Like `range`, for a positive step."""
    if stop is None:
        start, stop = 0, start
    counter = Variable(start, INT)
    with repeat() as leave_if:
        index = counter.get()
        leave_if(index >= stop)
        yield index
        counter.set(index + step)


def spans(start: Index, stop: Index | None = None, lanes: int = LANES) -> Iterator[Span]:
    """Cover a range with whole vectors, and then a masked one if any is left."""
    if stop is None:
        start, stop = 0, start
    whole = convert(stop - start, INT) // lanes * lanes + start
    for at in loop(start, whole, lanes):
        yield Span(at, None, lanes)
    with when(whole < stop):
        yield Span.upto(whole, stop, lanes)


def ceil_div(count: Index, size: Index) -> Value:
    return (convert(count, INT) + size - 1) // size

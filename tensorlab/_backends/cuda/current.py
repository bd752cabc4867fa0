"""Makes a card CuPy's current one for a while, and starts no context on any other."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from cupy.cuda import driver, runtime


def enter(index: int) -> int | None:
    """Make a card current, and return the one to go back to, if any.

    Making a card current starts its context, which takes hundreds of MiB. A thread that has not
    used CUDA is on card 0 only in name, so going back would make every rank of a job pay that.
    """
    outer = runtime.getDevice()
    if outer == index:
        return None
    in_use = driver.ctxGetCurrent()
    runtime.setDevice(index)
    return outer if in_use else None


@contextmanager
def on_card(index: int) -> Iterator[None]:
    outer = enter(index)
    try:
        yield
    finally:
        if outer is not None:
            runtime.setDevice(outer)

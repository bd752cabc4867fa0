"""The CPU backend."""

import contextvars
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._backends.interface import Backend, Work
from tensorlab._base.devices import device
from tensorlab._base.spans import Span

# Below this many elements a pointwise op goes straight to NumPy.
SMALL = 16384

# NumPy keeps its error state in a context variable, so this silences our calls and nobody else's.
# A context cannot be entered twice at once: use `quiet.copy().run(...)`.
quiet = contextvars.Context()
quiet.run(np.seterr, all="ignore")


class Host(Backend):
    xp = ArrayModule(np, "scipy")

    def empty(self, shape: tuple[int, ...], element: np.dtype[Any]) -> Array:
        return np.empty(shape, element)

    def view(
        self,
        owner: Array,
        element: np.dtype[Any],
        shape: tuple[int, ...],
        byte_strides: tuple[int, ...],
        byte_offset: int,
    ) -> Array:
        if 0 in shape:  # An empty view may start past the end, which NumPy refuses.
            byte_offset = 0
        memory = owner if owner.flags.c_contiguous else owner.ravel("K")
        return np.ndarray(shape, element, memory, byte_offset, byte_strides)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return quiet.copy().run(function, *args)

    def begin(self, watched: bool) -> float | None:
        return perf_counter() if watched else None

    def end(self, mark: float | None, work: Work, watched: bool) -> Span | None:
        return None if mark is None else Span(mark, perf_counter() - mark)


HOST = Host(device("cpu"))

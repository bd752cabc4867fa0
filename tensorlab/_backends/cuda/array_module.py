"""CuPy, made to behave as NumPy does wherever an op's reference would notice."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any

import cupy
import cupyx
import numpy as np

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._backends.cuda.faults import Faults
from tensorlab._backends.cuda.scatter import scatter


_tell_host = cupy.ElementwiseKernel(
    "int64 value, uint64 address", "", "*(long long *)address = value", "tensorlab_tell_host"
)
_list_places = cupy.ElementwiseKernel(
    "bool chosen, int64 rank",
    "raw int64 places",
    "if (chosen) places[rank - 1] = i",
    "tensorlab_list_places",
)


class CupyModule(ArrayModule):
    """`drain(start)` waits for the current stream, and counts that as the running op's sync."""

    def __init__(self, faults: Faults, drain: Callable[[float], None]) -> None:
        super().__init__(cupy, "cupyx.scipy")
        self.faults, self._drain = faults, drain

    def _read_count(self, count: Array) -> int:
        """A number on the card, for the price of one wait and no copy."""
        start, told = perf_counter(), cupyx.empty_pinned(1, np.int64)
        _tell_host(count, np.uint64(told.ctypes.data))
        self._drain(start)
        return int(told[0])

    def flatnonzero(self, a: Array) -> Array:
        chosen = a.astype(bool, copy=False).ravel()
        if not chosen.size:
            return cupy.empty(0, np.int64)
        ranks = cupy.cumsum(chosen, dtype=np.int64)
        places = cupy.empty(self._read_count(ranks[-1]), np.int64)
        return _list_places(chosen, ranks, places)

    def nonzero(self, a: Array) -> tuple[Array, ...]:
        places, indices = self.flatnonzero(a), []
        for size in reversed(a.shape[1:]):
            indices.append(places % size)
            places = places // size
        return (places, *reversed(indices))

    def masked_select(self, a: Array, mask: Array) -> Array:
        a, mask = cupy.broadcast_arrays(a, mask)
        return a.take(self.flatnonzero(mask))

    def assign(self, target: Array, values: Array) -> None:
        # CuPy would make one memcpy of an overlapping copy, which CUDA leaves undefined.
        if isinstance(values, cupy.ndarray) and cupy.may_share_memory(target, values):
            values = values.copy()
        super().assign(target, values)

    def checked_index(
        self,
        index: Array,
        size: int,
        message: str,
        error: type[Exception] = IndexError,
        wrap: bool = True,
    ) -> Array:
        if not size:  # There is no entry to fall back on, so this one cannot wait.
            return super().checked_index(index, size, message, error, wrap)
        return self.faults.checked_index(index, size, message, error, wrap)

    def require(self, holds: Array, message: str, error: type[Exception] = RuntimeError) -> None:
        if isinstance(holds, cupy.ndarray):
            self.faults.require(holds, message, error)
        elif not np.all(holds):
            raise error(message)

    def scatter(self, target: Array, index: Any, values: Array, reduce: str = "add") -> None:
        scatter(target, index, values, reduce)

"""Gradient norms for the lab: sampled, outside the user's totals, and never waited for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlab._core.probes import if_room, is_on_host

if TYPE_CHECKING:
    from tensorlab._backends.streams import Marker
    from tensorlab._tensor import Tensor

_REST = 200  # Times as long as a sample took.


class NormSampler:
    """On a real GPU the sums join the queue, and are read from pinned memory once it has passed."""

    def __init__(self) -> None:
        self.sampling = False
        self._not_before = self._spent = 0.0
        self._queued: dict[Any, list[tuple[int, Any]]] = {}  # By GPU: nodes and their sums.
        self._on_the_way: list[tuple[Marker, list[int], np.ndarray]] = []

    def reset(self) -> None:
        """Sample the next pass."""
        self._not_before = 0.0

    def start(self, prepare: Callable[[], None]) -> None:
        """A pass begins. If it is to be sampled, `prepare` is called, and counts as a cost."""
        started = perf_counter()
        self.sampling = not self._on_the_way and started >= self._not_before
        if self.sampling:
            prepare()
            self._spent = perf_counter() - started

    def norm(self, node: int, grads: Sequence[Tensor | None]) -> float | None:
        """None if there is no data, or if the norm comes later."""
        started, squares, known = perf_counter(), 0.0, True
        for grad in grads:
            if grad is None:
                continue
            backend = grad._storage.backend
            if is_on_host(grad):
                squares += backend.call(_sum_on_host, grad._data)
                continue
            known = False
            if grad._storage.has_data:
                total = backend.call(if_room, _sum_on_gpu, backend.xp, grad._data)
                if total is not None:
                    self._queued.setdefault(backend, []).append((node, total))
        self._spent += perf_counter() - started
        return math.sqrt(squares) if known else None

    def end(self) -> bool:
        """Say whether norms will follow."""
        if not self.sampling:
            return False
        queued, self._queued, self.sampling = self._queued, {}, False
        for gpu, sums in queued.items():
            there = gpu.call(if_room, gpu.xp.stack, [total for _, total in sums])
            if there is None:
                continue
            here = gpu.empty_pinned(there.shape, there.dtype)
            gpu.download(here, there, True, False)
            self._on_the_way.append((gpu.queue.mark(False), [node for node, _ in sums], here))
        self._not_before = perf_counter() + _REST * self._spent
        return bool(queued and self._on_the_way)

    def arrived(self) -> dict[int, float]:
        """All of the last sample's norms, or none yet."""
        parts = self._on_the_way
        if self.sampling or not parts or not all(marker.done() for marker, _, _ in parts):
            return {}
        self._on_the_way = []
        squares: dict[int, float] = {}
        for _, nodes, sums in parts:
            for node, total in zip(nodes, sums.tolist(), strict=True):
                squares[node] = squares.get(node, 0.0) + total
        return {node: math.sqrt(total) for node, total in squares.items()}


def _sum_on_host(data: np.ndarray) -> float:
    flat = data.ravel("K")
    if flat.itemsize >= 4 and 1e-30 < (total := abs(np.vdot(flat, flat))) < math.inf:
        return float(total)
    wide = flat.astype(np.complex128 if flat.dtype.kind == "c" else np.float64)
    return float(abs(np.vdot(wide, wide)))


def _sum_on_gpu(xp: Any, data: Any) -> Any:
    """In parts, so that looking takes little of the card's memory."""
    total = xp.zeros((), np.float64)
    rows = max(1, len(data) * 2**22 // max(data.size, 1)) if data.ndim else 1
    for start in range(0, len(data) if data.ndim else 1, rows):
        part = data[start : start + rows] if data.ndim else data
        total += xp.square((abs(part) if part.dtype.kind == "c" else part).astype(np.float64)).sum()
    return total

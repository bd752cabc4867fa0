"""Learns which of a compiled function's ops are worth deferring, from sizes and never from times.

Deferring an op costs some 35 µs of Python, and more with gradients, which is as long as a pass
over 250,000 floats on the CPU. Costs and savings here are counted in elements passed over.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorlab._backends.cpu import emitter
from tensorlab._base.modes import modes
from tensorlab._core.tensor_base import TensorBase
from tensorlab.compiler._chain import Chain, Reduction

_DEFERRING = 1 << 18
_INTERCEPTING = 1 << 13  # Any op at all pays this, for being looked at.
_CALLS_TO_LEARN = 4
_MOST_KINDS = 64


class Payoff:
    """What fusion saved in one call, and so what later calls like it should defer."""

    def __init__(self) -> None:
        self.intercepted = 0
        self.saved = 0.0
        self.worthwhile: set[int] = set()  # Ops, by how many were intercepted before each.

    @property
    def is_positive(self) -> bool:
        return self.saved > self.intercepted * _INTERCEPTING

    def count(self, chain: Chain, calls: Sequence[Any]) -> None:
        """Take note of a fused kernel."""
        last = calls[-1]
        if last.backend.is_gpu:
            saved = math.inf  # A launch costs more than deferring does.
        else:
            shape = last.formula.shape if type(last.formula) is Reduction else last.spec.shape
            # A costly op is not bound by memory, and a backward kernel computes the chain again.
            cheap = len(calls) - sum(emitter.is_expensive(chain.formula_of(op)) for op in chain.ops)
            saved = (cheap - 1 - last.tracked) * math.prod(shape) - (len(calls) + 1) * _DEFERRING
        if saved > 0:
            self.saved += saved
            self.worthwhile.update(call.position for call in calls)


class Payoffs:
    """Of one compiled function, by the rough sizes of its arguments."""

    def __init__(self) -> None:
        self._known: dict[Any, tuple[int, Payoff]] = {}

    @staticmethod
    def kind_of(args: Sequence[Any]) -> Any:
        kind: tuple[Any, ...] = (modes.grad_enabled,)
        for arg in args:
            if isinstance(arg, TensorBase):
                kind += arg._storage.backend.label, arg._data.size.bit_length()
        return kind

    def learnt(self, kind: Any) -> Payoff | None:
        calls, payoff = self._known.get(kind, (0, None))
        return payoff if calls >= _CALLS_TO_LEARN else None

    def update(self, kind: Any, payoff: Payoff) -> None:
        """A call that took another path than the one learnt starts the learning again."""
        calls, earlier = self._known.get(kind, (0, payoff))
        if calls < _CALLS_TO_LEARN:
            if len(self._known) >= _MOST_KINDS and not calls:
                self._known.clear()
            self._known[kind] = calls + 1, payoff
        elif payoff.intercepted != earlier.intercepted:
            self._known[kind] = _CALLS_TO_LEARN - 1, payoff

"""Joins a source to a recording and its rules. Every front door works through a `Watcher`."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar

from tensorlab.lab._findings import attach_rules
from tensorlab.lab._recording import Recording
from tensorlab.lab._state import State
from tensorlab.lab.sources import source_named
from tensorlab.lab.sources._names import Names, Namespace, user_namespaces


class Watcher:
    """Records between `start` and `stop`.

    Names are looked for in `namespaces()`, and then in the user's frames of the starting thread.
    """

    running: ClassVar[list[Watcher]] = []  # Outermost first.

    def __init__(
        self,
        engine: str = "tensorlab",
        simulate: str | int | None = None,
        *,
        check_values: bool = False,
        sample_norms: bool = True,
        namespaces: Callable[[], list[Namespace]] = list,
    ) -> None:
        self.source = source_named(engine)
        rank = os.environ.get("RANK", "")
        state = State(engine, int(rank) if rank.isdecimal() else 0)
        self.recording = Recording(state, self.source.settle)
        self.check_values = check_values
        self._simulate = simulate
        self._sample_norms = sample_norms
        self._namespaces = namespaces
        self._thread = threading.get_ident()
        self._undo = ExitStack()
        self.rules = attach_rules(self)

    def start(self) -> None:
        with ExitStack() as undo:
            if self._simulate is not None:
                undo.enter_context(self.source.simulate(self._simulate))
            self._thread = threading.get_ident()
            feed = self.recording.feed
            undo.enter_context(self.source.watch(feed, self.check_values, self._sample_norms))
            Watcher.running.append(self)
            undo.callback(Watcher.running.remove, self)
            self._undo = undo.pop_all()

    def stop(self) -> None:
        """Take a last look at names and cards, and keep nothing of the program's."""
        with self._undo:
            if self in Watcher.running:
                with self.reading(names=True):
                    self.rules.finish()
        self._namespaces = list

    @contextmanager
    def reading(self, names: bool = False) -> Iterator[State]:
        """The state, held still. With `names`, its `tensors` are looked up afresh first."""
        live = self in Watcher.running
        found = self.names() if names and live else None
        with self.recording.reading() as state:
            if found is not None:
                state.tensors, state.tensors_left_out = found.tensors, found.incomplete
            if live:
                for label, card in self.source.cards().items():
                    device = state.memory.device(label)
                    device.name, device.simulated, device.capacity, device.reserved = card
                    device.peak_reserved = max(device.peak_reserved, card.reserved)
            yield state

    def names(self, *more: dict[str, Any]) -> Names:
        spaces = [*self._namespaces(), *user_namespaces(self._thread)]
        if threading.get_ident() != self._thread:
            spaces += user_namespaces()
        return Names(self.source, [*spaces, *more])

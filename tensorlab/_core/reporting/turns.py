"""Spares listeners the graph of a training loop that does the same thing turn after turn.

A turn runs from the end of one backward pass to the end of the next. Once two turns have been
alike, what the next does to the graph is only compared with them, and held back. If the turn stays
alike to its end, and its nodes are dead by the next pass, listeners get a count in place of its
events. At any difference, and whenever someone reads, they are told all that was held back.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tensorlab._base.bus import bus
from tensorlab._base.events import (
    Event,
    NodeDied,
    NodeMade,
    NodeReleased,
    NodeRun,
    NodeSaved,
    NodesSkipped,
    Saved,
    Shape,
)
from tensorlab._base.sites import Site
from tensorlab._core.reporting.context import sampler
from tensorlab._core.reporting.scopes import ModuleCall, scopes_of
from tensorlab._core.reporting.watches import (
    announce,
    bury_nodes,
    describe,
    saved_by,
    watched_nodes,
)

if TYPE_CHECKING:
    from tensorlab._core.graph import Node
    from tensorlab._tensor import Tensor

LONGEST_TURN = 20_000  # Happenings. A longer one is always told in full.
_END = "end"
_NO_MATCH: list[Hashable] = [None] * (LONGEST_TURN + 1)
_NOTHING = Event()  # Holds the place of a pass's start, which is always told at once.
_NO_NODE_YET = 1 << 62

# A node that is held back: itself, its number, its result's device and shape, and its module.
HeldNode = tuple["weakref.ref[Node]", int, str, Shape, ModuleCall | None]
Held = HeldNode | int | Event  # An int is the number of a node that ran.


@dataclass(slots=True)
class _Turn:
    """What listeners were told of one turn. Turns are alike if their keys are."""

    told: list[tuple[Hashable, Any]] = field(default_factory=list)  # Keys and events.
    passes: int = 0
    nodes_alive: int = 0  # At its end, whichever turn made them.
    is_odd: bool = False  # It did something that no turn may be spared.

    def keys(self) -> list[Hashable]:
        return [key for key, _ in self.told]

    def nodes(self) -> list[NodeMade]:
        return [event for _, event in self.told if type(event) is NodeMade]

    def repeats(self, last: _Turn) -> bool:
        """A graph that grows from turn to turn is no repeat: rules will ask who keeps it."""
        is_plain = self.passes == 1 and not self.is_odd and self.nodes_alive <= last.nodes_alive
        return is_plain and self.keys() == last.keys()

    def uses_every_call(self) -> bool:
        """If not, rules count the module calls whose graphs go unused."""
        ran = {event.node for _, event in self.told if type(event) is NodeRun}
        made = [event for event in self.nodes() if event.scopes]
        used = {event.scopes[0] for event in made if event.node in ran}
        return all(event.scopes[0] in used for event in made)


class Turns:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget whatever was held back. It is only safe with no other thread, as after a fork."""
        self._lock = threading.RLock()
        self._turn = _Turn()
        self._model = _Turn()  # The latest that was told in full.
        self._is_holding = False
        self._expected = _NO_MATCH  # While holding back: the model's keys.
        self._held: list[Held] = []
        self._caught_up = 0  # How much of that has been told.
        self._lingering: list[Held] = []  # Of the turn before, whose nodes may be alive yet.
        self._first_node = _NO_NODE_YET
        self._counts_saved = False

    # These two run for every node, and so write `_hold` out.

    def node_made(
        self, key: Hashable, node: Node, device: str, shape: Shape, call: ModuleCall | None
    ) -> None:
        number = node._sequence
        if number < self._first_node:
            self._first_node = number
        if self._is_holding:
            with self._lock:
                if self._expected[len(self._held)] == key:
                    self._held.append((weakref.ref(node), number, device, shape, call))
                    if self._counts_saved and (saved := saved_by(node)):
                        announce(node, NodeSaved(number, saved))
                    return
            self.catch_up()
        event = describe(node, device, shape, scopes_of(call))
        announce(node, event)
        self._keep(key, event)

    def node_run(self, node: Node, grads: Sequence[Tensor | None]) -> None:
        """A node has run on `grads`. While it ran, it was `modes.running_node`."""
        number = node._sequence
        key = number - self._first_node
        if key < 0:  # It outlives turns, as only a leaf should.
            key = -number
            if node._edges:
                self.spoil()
        if self._is_holding:
            with self._lock:
                if self._expected[len(self._held)] == key:
                    self._held.append(number)
                    return
            self.catch_up()
        event = NodeRun(number, sampler.norm(number, grads) if sampler.sampling else None)
        bus.emit(event)
        self._keep(key, event)

    def offer(self, key: Hashable, event: Event) -> None:
        """Send an event that must keep its place among those about nodes."""
        if not self._hold(key, event):
            bus.emit(event)
            self._keep(key, event)

    def pass_begins(self, site: Site) -> bool:
        """Say if the turn has been held back so far."""
        with self._lock:
            self._turn.passes += 1
            if self._turn.passes > 1:  # One inside another, or on two threads.
                self.spoil()
            if self._tell_lingering():  # What keeps them alive may be a node of this turn.
                self.catch_up()
            if self._hold(("backward", site), _NOTHING):
                return True
            self._keep(("backward", site), _NOTHING)
            return False

    def pass_ends(self) -> bool:
        """End the turn, and say if it was held back to the last."""
        with self._lock:
            if self._expected[len(self._held)] is _END:
                fresh = _Turn()
                self._lingering, self._held = self._held, []
                self._turn, self._first_node = fresh, _NO_NODE_YET
                return True
            self.catch_up()
            turn, model = self._turn, self._model
            self._turn, self._model, self._first_node = _Turn(), turn, _NO_NODE_YET
            turn.nodes_alive = len(watched_nodes)
            if turn.repeats(model) and turn.uses_every_call():
                self._counts_saved = any(event.device != "cpu" for event in turn.nodes())
                self._expected, self._is_holding = [*turn.keys(), _END], True
            return False

    def start_afresh(self) -> None:
        """A listener has come or gone, and so has seen no turn for the next to be like."""
        with self._lock:
            self.catch_up()
            self._turn, self._model = _Turn(), _Turn()

    def spoil(self) -> None:
        """This turn is to be told in full, and so is one like it."""
        self.catch_up()
        self._turn.is_odd = True

    def catch_up(self) -> None:
        """Tell all that was held back. The rest of the turn is told as it happens."""
        with self._lock:
            if not self._is_holding:
                return
            self._expected = _NO_MATCH  # After a Ctrl-C in here, the next happening resumes it.
            bury_nodes()
            self._tell_lingering()
            model, held = self._model, self._held
            successors: dict[Saved, Saved] = {}
            for at in range(self._caught_up, len(held)):
                key, twin = model.told[at]
                self._keep(key, _tell(held[at], twin, successors))
                self._caught_up = at + 1
            for each in held:
                if type(each) is tuple and each[1] not in watched_nodes:
                    bus.emit(NodeDied(each[1]))
            self._is_holding, self._held, self._caught_up = False, [], 0

    def _hold(self, key: Hashable, event: Event) -> bool:
        with self._lock:
            if self._expected[len(self._held)] == key:
                self._held.append(event)
                return True
        self.catch_up()
        return False

    def _keep(self, key: Hashable, event: Event) -> None:
        turn = self._turn
        if len(turn.told) < LONGEST_TURN:
            turn.told.append((key, event))
        else:
            turn.is_odd = True

    def _tell_lingering(self) -> bool:
        """Say if any node of the turn before is still alive."""
        nodes = [each for each in self._lingering if type(each) is tuple]
        alive = [(each, node) for each in nodes if (node := each[0]()) is not None]
        ran = {each for each in self._lingering if type(each) is int} if alive else ()
        self._lingering = []
        if len(nodes) > len(alive):
            bus.emit(NodesSkipped(len(nodes) - len(alive)))
        for (_, number, device, shape, call), node in alive:
            announce(node, describe(node, device, shape, scopes_of(call)))
            if number in ran:
                bus.emit(NodeRun(number))
        return bool(alive)


def _tell(held: Held, twin: Any, successors: dict[Saved, Saved]) -> Event:
    """The twin, from the model turn, speaks for a node that has died or let go of what it saved.

    `successors` gathers which storages of this turn stand where those of the model stood.
    """
    if not isinstance(held, tuple):
        event = NodeRun(held) if isinstance(held, int) else held
        if event is not _NOTHING:
            bus.emit(event)
        return event
    reference, number, device, shape, call = held
    if (node := reference()) is None:
        made = replace(twin, node=number, shape=shape, inputs=(), scopes=scopes_of(call))
        bus.emit(made)
        return made
    made = describe(node, device, shape, scopes_of(call))
    is_released = twin.saved and twin.name == made.name and not node._saved_tensors()
    if is_released:
        made.saved = tuple(successors.get(each, each) for each in twin.saved)
    else:
        successors.update(zip(twin.saved, made.saved, strict=False))
    announce(node, made)
    if is_released:
        bus.emit(NodeReleased(number))
    return made


turns = Turns()

"""Describes graph nodes, and notices when they die."""

from __future__ import annotations

import weakref
from collections import deque
from typing import TYPE_CHECKING

from tensorlab._base.bus import bus
from tensorlab._base.events import NodeDied, NodeMade, NodeSaved, Saved, Scope, Shape
from tensorlab._base.sites import UNKNOWN
from tensorlab._core.notes import id_of, note_on
from tensorlab._core.roles import is_parameter, take_role

if TYPE_CHECKING:
    from tensorlab._core.graph import Node

_new_tuple = tuple.__new__  # Skips the Python code of a NamedTuple's constructor.


class NodeWatch(weakref.ref["Node"]):
    __slots__ = ("told",)
    told: NodeMade | NodeSaved


watched_nodes: dict[int, NodeWatch] = {}
dead_nodes: deque[NodeWatch] = deque()
_queue_dead = dead_nodes.append  # A callback in C cannot lose a Ctrl-C.


def saved_by(node: Node) -> tuple[Saved, ...]:
    """Parameters are left out: they would be alive anyway."""
    found = {}
    for saved in node._saved_tensors():
        if saved.tensor is not None:
            storage = saved.tensor._storage
            note = storage.note
            if type(note) is tuple:
                found[note[0]] = _new_tuple(Saved, (note[0], storage.owner.nbytes))
            elif (note := note_on(storage)).role != "parameter":
                found[note.id] = _new_tuple(Saved, (note.id, storage.owner.nbytes))
    return tuple(found.values()) if found else ()


def describe(node: Node, device: str, shape: Shape, scopes: tuple[Scope, ...]) -> NodeMade:
    inputs: tuple[int, ...] = ()
    for edge in node._edges:
        if edge is not None:
            inputs += (edge[0]._sequence,)
    number, site = node._sequence, node._site or UNKNOWN
    if inputs or (leaf := getattr(node, "variable", None)) is None:
        return NodeMade(number, node.name(), device, shape, inputs, saved_by(node), scopes, site)
    if is_parameter(leaf):
        take_role(leaf, "parameter")
    return NodeMade(number, "AccumulateGrad", device, shape, (), (), scopes, site, id_of(leaf))


def announce(node: Node, event: NodeMade | NodeSaved) -> None:
    """Tell of a node now, and of its death when that comes."""
    watch = NodeWatch(node, _queue_dead)
    watch.told = event
    watched_nodes[event.node] = watch
    bus.emit(event)


def bury_nodes() -> None:
    """Report the nodes that have died since the last call."""
    try:
        while dead_nodes:
            node = dead_nodes.popleft().told.node
            bus.emit(NodeDied(node))
            watched_nodes.pop(node, None)
    except IndexError:  # Another thread took the last.
        return
    except KeyboardInterrupt:  # One may have left the queue unreported.
        dead_nodes.extend([watch for watch in list(watched_nodes.values()) if watch() is None])
        raise

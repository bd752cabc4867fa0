"""The graph as forward builds it: nodes made and dead, and values cut out of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.calls import current_call
from tensorlab._base.events import Scope
from tensorlab._base.modes import modes
from tensorlab._base.sites import UNKNOWN, Site, user_site
from tensorlab._core import any_engine, probes
from tensorlab._core.notes import (
    NodeWatch,
    dead_nodes,
    describe_node,
    id_of,
    note_on,
    watched_nodes,
)
from tensorlab._core.reporting import context
from tensorlab._core.roles import is_parameter, take_role

if TYPE_CHECKING:
    from tensorlab._core.graph import Node
    from tensorlab._tensor import Tensor


def node_made(node: Node, results: Sequence[Tensor]) -> None:
    """A node joined the graph."""
    if dead_nodes:
        bury_nodes()
    for edge in node._edges:
        if edge is not None and edge[0]._site is None:
            announce_unseen(edge)
    thread = context.thread
    for output in results or (getattr(node, "variable", None),):
        if output is not None and hasattr(output, "_storage"):
            break
    else:
        _announce(node, "cpu", (), thread.scopes, user_site())
        return
    if not results and is_parameter(output):
        take_role(output, "parameter")
    note = output._storage.note
    is_new = type(note) is tuple and output._view is None and hasattr(node, "_plan")
    site = note[2] if note and is_new else user_site(3)  # Its kernel has just looked.
    _announce(node, output._storage.backend.label, output._data.shape, thread.scopes, site)
    if thread.has_broadcast and results and (note := note_on(output._storage)).broadcast:
        bus.emit(replace(note.broadcast, node=node._sequence))
        note.broadcast = None


def _announce(
    node: Node, device: str, shape: tuple[int, ...], scopes: tuple[Scope, ...], site: Site
) -> None:
    event = describe_node(node, device, shape, scopes, site)
    watch = watched_nodes[node._sequence] = NodeWatch(node, dead_nodes.append)
    watch.made, node._site = event, site
    bus.emit(event)


def announce_unseen(edge: Any) -> None:
    """Announce the nodes behind an edge that were made while nobody listened."""
    unseen, edges = {edge[0]: edge}, [edge]
    for each in edges:
        for earlier in each[0]._edges:
            if earlier is not None and earlier[0]._site is None and earlier[0] not in unseen:
                unseen[earlier[0]] = earlier
                edges.append(earlier)
    for node, _, shape, _, backend in sorted(edges, key=lambda each: each[0]._sequence):
        _announce(node, backend.label, shape, (), UNKNOWN)


def bury_nodes() -> None:
    """Report the nodes that have died since the last call."""
    try:
        while True:
            node = dead_nodes.popleft().made.node
            bus.emit(events.NodeDied(node))
            watched_nodes.pop(node, None)
    except IndexError:  # Not tested for first: another thread may take the last.
        return
    except KeyboardInterrupt:  # One may have left the queue unreported.
        dead_nodes.extend([watch for watch in list(watched_nodes.values()) if watch() is None])
        raise


def graph_cut(op: str, tensor: Tensor, result: Tensor | None) -> None:
    """The values of a tensor that needs a gradient were taken without its history."""
    if result is not None and result._data.ndim > 1 and result._data.shape[-1] == 1:
        probes.mark_added_axis(op, (tensor,), result)
    if modes.running_node is None and modes.grad_enabled and not current_call().wholesale:
        node = tensor._edge[0]._sequence if tensor._edge else 0
        site = user_site()
        if result is not None:
            vars(result)["_cut"] = op, site
            context.thread.cuts += 1
            context.thread.is_following |= context.thread.cuts < any_engine.CUTS_FOLLOWED
        bus.emit(events.GraphCut(op, node, 0 if node else id_of(tensor), site))

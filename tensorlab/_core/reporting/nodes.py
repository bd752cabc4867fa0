"""The graph as forward builds it: nodes made, and values cut out of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.calls import current_call
from tensorlab._base.modes import modes
from tensorlab._base.sites import UNKNOWN, Site, user_site
from tensorlab._core import any_engine, probes
from tensorlab._core.notes import id_of, note_on
from tensorlab._core.reporting import context
from tensorlab._core.reporting.turns import turns
from tensorlab._core.reporting.watches import announce, bury_nodes, dead_nodes, describe

if TYPE_CHECKING:
    from tensorlab._core.graph import Edge, Node
    from tensorlab._tensor import Tensor


_NO_SHAPE: events.Shape = ()


def node_made(node: Node, results: Sequence[Tensor]) -> None:
    """A node joined the graph, and with it the nodes of any leaves that it leads to."""
    if dead_nodes:
        bury_nodes()
    thread, site = context.thread, None
    device, shape = "cpu", _NO_SHAPE
    if results:
        output = results[0]
        storage = output._storage
        device, shape, note = storage.backend.label, output._data.shape, storage.note
        if note is not None and output._view is None and hasattr(node, "_plan"):
            # The kernel that made the storage has just looked.
            if type(note) is tuple:
                site = note[2]
            elif not note.writes and note.site is not UNKNOWN and modes.running_node is None:
                site = note.site
    site = site or user_site(3)
    for edge in node._edges:
        if edge is not None and edge[0]._site is None:
            meet(edge, site)
    node._site = site
    turns.node_made(site, node, device, shape, thread.call)
    if thread.has_broadcast and results and (note := note_on(storage)).broadcast:
        turns.spoil()
        bus.emit(replace(note.broadcast, node=node._sequence))
        note.broadcast = None


def meet(edge: Edge, site: Site) -> None:
    """Tell of a leaf's node at its first use, or of nodes that were made while nobody listened."""
    node: Any = edge[0]
    if not node._edges:
        node._site = site
        key = ("leaf", id_of(node.variable)) if hasattr(node, "variable") else site
        turns.node_made(key, node, edge[4].label, edge[2], context.thread.call)
        return
    turns.spoil()
    unseen, edges = {node}, [edge]
    for each in edges:
        for earlier in each[0]._edges:
            if earlier is not None and earlier[0]._site is None and earlier[0] not in unseen:
                unseen.add(earlier[0])
                edges.append(earlier)
    for node, _, shape, _, backend in sorted(edges, key=lambda each: each[0]._sequence):
        node._site = UNKNOWN
        announce(node, describe(node, backend.label, shape, ()))


def flush_graph() -> None:
    """Send all that is still owed about the graph."""
    turns.catch_up()
    bury_nodes()


def graph_cut(op: str, tensor: Tensor, result: Tensor | None) -> None:
    """The values of a tensor that needs a gradient were taken without its history."""
    if result is not None and result._data.ndim > 1 and result._data.shape[-1] == 1:
        probes.mark_added_axis(op, (tensor,), result)
    if modes.running_node is not None or not modes.grad_enabled or current_call().wholesale:
        return
    site, edge, thread = user_site(), tensor._edge, context.thread
    if edge is not None and edge[0]._site is None:
        meet(edge, site)
    if result is not None:
        vars(result)["_cut"] = op, site
        thread.cuts += 1
        thread.is_following |= thread.cuts < any_engine.CUTS_FOLLOWED
    node, leaf = (0, id_of(tensor)) if edge is None else (edge[0]._sequence, 0)
    turns.offer((op, site, leaf), events.GraphCut(op, node, leaf, site))

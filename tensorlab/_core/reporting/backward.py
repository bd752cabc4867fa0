"""Backward passes, and the gradients that they leave."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.modes import modes
from tensorlab._base.sites import user_site
from tensorlab._core import probes
from tensorlab._core.notes import id_of, note_on
from tensorlab._core.reporting import context
from tensorlab._core.reporting.context import sampler, wishes
from tensorlab._core.reporting.nodes import meet
from tensorlab._core.reporting.turns import turns
from tensorlab._core.reporting.watches import bury_nodes, watched_nodes
from tensorlab._core.roles import take_role

if TYPE_CHECKING:
    from tensorlab._core.graph import Edge, Node
    from tensorlab._tensor import Tensor

node_run = turns.node_run


def backward_started(roots: Sequence[Tensor], edges: Sequence[Edge], create_graph: bool) -> None:
    """A backward pass began."""
    bury_nodes()
    site, thread = user_site(), context.thread
    for edge in edges:
        if edge[0]._site is None:
            meet(edge, site)
    finite = None
    if wishes.values or all(map(probes.is_on_host, roots)):
        finite = not any(map(probes.worst_value, roots))
    if modes.running_node is None:
        thread.backward, thread.is_following = site, thread.has_broadcast
        if wishes.norms:
            collect_norms()
            sampler.start(turns.catch_up)
    repeats = turns.pass_begins(site)
    nodes = tuple(edge[0]._sequence for edge in edges)
    losses = tuple(note_on(root._storage).id for root in roots)
    bus.emit(events.BackwardStarted(nodes, losses, site, finite, create_graph, repeats))


def node_released(node: Node) -> None:
    """A node let go of what it had saved."""
    watch = watched_nodes.get(node._sequence)
    if watch is not None and watch.told.saved:
        bus.emit(events.NodeReleased(node._sequence))


def backward_ended() -> None:
    """A backward pass ended, with an error or without."""
    norms_follow = modes.running_node is None and sampler.end()
    bus.emit(events.BackwardEnded(norms_follow, repeats=turns.pass_ends()))


def collect_norms() -> None:
    """Report the norms that real GPUs have finished since."""
    if norms := sampler.arrived():
        bus.emit(events.NormsArrived(norms))


def gradient_accumulated(leaf: Tensor, had_gradient: bool) -> None:
    """A leaf's `.grad` was set or added to."""
    grad = leaf._grad
    assert grad is not None
    note = take_role(grad, "gradient")
    bus.emit(events.GradientAccumulated(leaf._id or id_of(leaf), note.id, not had_gradient))


def gradient_cleared(leaf: Tensor) -> None:
    """A leaf's `.grad` was set to None, or zeroed by `zero_grad`."""
    bus.emit(events.GradientCleared(leaf._id or id_of(leaf)))

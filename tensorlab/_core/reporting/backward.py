"""Backward passes, and the gradients that they leave."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.modes import modes
from tensorlab._base.sites import user_site
from tensorlab._core import probes
from tensorlab._core.norms import NormSampler
from tensorlab._core.notes import (
    id_of,
    note_on,
    watched_nodes,
)
from tensorlab._core.reporting import context
from tensorlab._core.reporting.context import wishes
from tensorlab._core.reporting.nodes import announce_unseen, bury_nodes
from tensorlab._core.roles import take_role

if TYPE_CHECKING:
    from tensorlab._core.graph import Node
    from tensorlab._tensor import Tensor

sampler = NormSampler()


def backward_started(roots: Sequence[Tensor], create_graph: bool) -> None:
    """A backward pass began."""
    bury_nodes()
    edges = [root._edge for root in roots if root._edge is not None]
    for edge in edges:
        if edge[0]._site is None:
            announce_unseen(edge)
    finite = None
    if wishes.values or all(map(probes.is_on_host, roots)):
        finite = not any(map(probes.worst_value, roots))
    if modes.running_node is None:
        context.thread.backward, context.thread.is_following = (
            user_site(),
            context.thread.has_broadcast,
        )
        if wishes.norms:
            collect_norms()
            sampler.start()
    nodes = tuple(edge[0]._sequence for edge in edges)
    losses = tuple(note_on(root._storage).id for root in roots)
    bus.emit(events.BackwardStarted(nodes, losses, user_site(), finite, create_graph))


def node_run(node: Node, grads: Sequence[Tensor | None], results: Sequence[Tensor | None]) -> None:
    """A node turned `grads` into `results`. While it ran, it was `modes.running_node`."""
    bus.emit(
        events.NodeRun(
            node._sequence, sampler.norm(node._sequence, grads) if sampler.sampling else None
        )
    )


def node_released(node: Node) -> None:
    """A node let go of what it had saved."""
    watch = watched_nodes.get(node._sequence)
    if watch is not None and watch.made.saved:
        bus.emit(events.NodeReleased(node._sequence))


def backward_ended() -> None:
    """A backward pass ended, with an error or without."""
    bus.emit(events.BackwardEnded(norms_follow=modes.running_node is None and sampler.end()))


def collect_norms() -> None:
    """Report the norms that real GPUs have finished since."""
    if norms := sampler.arrived():
        bus.emit(events.NormsArrived(norms))


def gradient_accumulated(leaf: Tensor, had_gradient: bool) -> None:
    """A leaf's `.grad` was set or added to."""
    grad = leaf._grad
    assert grad is not None
    take_role(grad, "gradient")
    bus.emit(events.GradientAccumulated(id_of(leaf), note_on(grad._storage).id, not had_gradient))


def gradient_cleared(leaf: Tensor) -> None:
    """A leaf's `.grad` was set to None, or zeroed by `zero_grad`."""
    bus.emit(events.GradientCleared(id_of(leaf)))

"""Visits the graph from its roots, running each node once all that feed it have run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from tensorlab._base.bus import bus
from tensorlab._base.modes import modes
from tensorlab._core import reporting
from tensorlab._core.graph import AccumulateGrad, Edge, Gradients, Node
from tensorlab._engine import anomaly
from tensorlab._engine.accumulate import accumulate, retain
from tensorlab._engine.hooks import run_after, run_before, run_tensor_hooks

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

_FIRST = -(1 << 62)  # Leaves go first, so that a gradient is not held longer than it must be.
_is_none = partial(operator.is_, None)


class Walk:
    """One backward pass.

    With `targets`, only the paths to those edges are run. Their gradients are left in `captured`
    unless the pass `accumulates` them into `.grad`.
    """

    def __init__(
        self, targets: Sequence[Edge] | None, accumulates: bool, keeps_graph: bool
    ) -> None:
        self.targets = {edge[0] for edge in targets or ()}
        self.accumulates, self.keeps_graph = accumulates, keeps_graph
        self.captured: dict[Node, Gradients] = {}
        self.when_done: list[Callable[[], None]] = []
        self.outer: Walk | None = modes.running_walk  # The pass that started this one, if any.
        self._useful: set[Node] | None = None  # Nodes with a path to a target.
        self._waiting: dict[Node, int] = {}
        self._arrived: dict[Node, Gradients] = {}
        self._ready: list[tuple[int, Node]] = []

    def run(self, roots: Sequence[Edge], grads: Sequence[Tensor]) -> None:
        start = Node(roots)
        self._count_feeders(start)
        if self.targets:
            self._useful = self._leading_to(self.targets)
        outer = modes.running_node, modes.running_walk
        try:
            modes.running_walk = self
            self._deliver(start, roots, grads)
            ready, arrived, state = self._ready, self._arrived, modes.__dict__
            watched = self._useful is not None or modes.checks_nan or bus.active
            while ready:
                state["running_node"] = node = heappop(ready)[1]
                if watched or node._hooks is not None or not node._edges or node not in arrived:
                    self._step(node)
                    continue
                results = node._run(arrived.pop(node), node._edges)  # All that `_step` would do.
                if not self.keeps_graph:
                    node._release()
                self._deliver(node, node._edges, results)
                del results
            modes.running_node = outer[0]
            for callback in self.when_done:
                callback()
        except Exception as error:
            anomaly.explain(error, modes.running_node)
            raise
        finally:
            modes.running_node, modes.running_walk = outer
            self._arrived.clear()

    def _count_feeders(self, start: Node) -> None:
        waiting, unvisited = self._waiting, [start]
        while unvisited:
            for edge in unvisited.pop()._edges:
                if edge is not None:
                    node = edge[0]
                    if node in waiting:
                        waiting[node] += 1
                    else:
                        waiting[node] = 1
                        unvisited.append(node)

    def _leading_to(self, targets: set[Node]) -> set[Node]:
        useful: set[Node] = set()
        for node in sorted(self._waiting, key=lambda each: each._sequence):  # Inputs come first.
            if any(edge and (edge[0] in useful or edge[0] in targets) for edge in node._edges):
                useful.add(node)
        return useful

    def _step(self, node: Node) -> None:
        grads, edges = self._arrived.pop(node, None), node._edges
        if grads is None:
            self._deliver(node, edges, [None] * len(edges))
            return
        is_leaf, hooked = type(node) is AccumulateGrad, node._hooks is not None
        if is_leaf or hooked or self._useful is not None:
            if not self._admit(node, grads):
                return
            if hooked:
                grads = run_before(node, grads)
            if is_leaf:
                self._step_leaf(node, grads)
                return
            edges = self._wanted(edges)
        if hooked and all(map(_is_none, grads)):
            results: Sequence[Tensor | None] = [None] * len(edges)
        else:
            results = node._run(grads, edges)
        if modes.checks_nan:
            anomaly.check(node, results)
        if bus.active:
            reporting.node_run(node, grads, results)
        if hooked:
            results = run_after(node, grads, conformed(node, edges, results))
        if not self.keeps_graph:
            node._release()
            if bus.active:
                reporting.node_released(node)
        del grads
        self._deliver(node, edges, results)

    def _admit(self, node: Node, grads: Gradients) -> bool:
        """Show arrived gradients to tensor hooks and to `captured`; say if the node is to run."""
        is_leaf, is_target = type(node) is AccumulateGrad, node in self.targets
        leads_on = self._useful is None or node in self._useful
        if not leads_on and not is_target:
            return False
        if is_leaf or node._hooks is not None:
            run_tensor_hooks(node, grads)
        if node._hooks is not None:
            self._retain(node, grads)
        if is_target and not self.accumulates:
            self.captured[node] = list(grads)
        return leads_on or (is_leaf and self.accumulates)

    def _wanted(self, edges: Sequence[Edge | None]) -> Sequence[Edge | None]:
        useful, targets = self._useful, self.targets
        if useful is None:
            return edges
        return [
            edge if edge and (edge[0] in useful or edge[0] in targets) else None for edge in edges
        ]

    def _step_leaf(self, node: Any, grads: Gradients) -> None:
        if bus.active:
            reporting.node_run(node, grads, ())
        seen = None if node._hooks is None else list(grads)
        accumulate(node.variable, grads)
        if seen is not None:
            run_after(node, seen, ())

    @staticmethod
    def _retain(node: Node, grads: Gradients) -> None:
        for output, retainer in list(node._hook_table().retainers.items()):
            tensor, grad = retainer(), grads[output]
            if tensor is not None and grad is not None:
                retain(tensor, grad)

    def _deliver(
        self, source: Node, edges: Sequence[Edge | None], results: Sequence[Tensor | None]
    ) -> None:
        arrived, waiting = self._arrived, self._waiting
        index = -1
        for edge in edges:
            index += 1
            if edge is None:
                continue
            node, output, shape, element, backend = edge
            grad = results[index]
            if grad is not None:
                if (
                    grad._data.shape != shape
                    or grad._dtype is not element
                    or grad._storage.backend is not backend
                ):
                    grad = _conform(source, index, edge, grad)
                if node in arrived:
                    slots = arrived[node]
                    earlier = slots[output]
                    slots[output] = grad if earlier is None else earlier + grad
                elif node._output_count == 1:
                    arrived[node] = [grad]
                else:
                    arrived[node] = slots = [None] * node._output_count
                    slots[output] = grad
            if waiting[node] > 1:
                waiting[node] -= 1
            else:
                rank = -node._sequence if node._edges else _FIRST - node._sequence
                heappush(self._ready, (rank, node))


def conformed(
    node: Node, edges: Sequence[Edge | None], results: Sequence[Tensor | None]
) -> Gradients:
    return [
        None if edge is None or grad is None else _conform(node, index, edge, grad)
        for index, (edge, grad) in enumerate(zip(edges, results, strict=True))
    ]


def _conform(source: Node, index: int, edge: Edge, grad: Tensor) -> Tensor:
    """Undo broadcasting and promotion, and bring a 0-d CPU operand's gradient home."""
    _, _, shape, element, backend = edge
    given = grad._data.shape
    problem = f"Function {source.name()} returned an invalid gradient at index {index}"
    if given != shape:
        trailing = zip(reversed(shape), reversed(given), strict=False)
        if len(given) < len(shape) or any(want not in (1, got) for want, got in trailing):
            raise RuntimeError(
                f"{problem} - got {list(given)} but expected shape compatible with {list(shape)}"
            )
        grad = grad.sum_to_size(shape)
    if grad._dtype is not element:
        grad = (grad if element.is_complex or not grad._dtype.is_complex else grad.real).to(element)
    if grad._storage.backend is not backend:
        if shape:
            raise RuntimeError(f"{problem} - expected device {backend.label}, got {grad.device}")
        grad = grad.to(backend.device)
    return grad

"""Visits the graph from its roots, running each node once all its gradients have arrived."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from heapq import heappop
from math import inf
from typing import TYPE_CHECKING, Any

from tensorlab._backends.cpu import HOST
from tensorlab._backward import anomaly
from tensorlab._backward.accumulate import accumulate, retain
from tensorlab._backward.fences import fences_for, hold_forward_streams, wait_for_forward
from tensorlab._backward.hooks import run_after, run_before, run_tensor_hooks
from tensorlab._backward.input_buffers import InputBuffers, as_tensor, conformed
from tensorlab._backward.on_arrays import Paths, run_on_arrays
from tensorlab._base.modes import modes
from tensorlab._core.graph import AccumulateGrad, Edge, Gradients, Node
from tensorlab._core.observer import slot
from tensorlab._core.tracking import PrimitiveNode

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

_is_none = partial(operator.is_, None)
_sequence_of = operator.attrgetter("_sequence")


class GraphTask:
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
        self.final_callbacks: list[Callable[[], None]] = []
        self.outer: GraphTask | None = modes.running_task  # The pass that started this one, if any.
        self._paths: Paths | None = None
        self._buffers = InputBuffers()
        self._is_planned = HOST.data_limit != inf

    def run(self, roots: Sequence[Edge], grads: Sequence[Tensor]) -> None:
        start = Node(roots)
        self._buffers.count_dependencies(start)
        if self.targets:
            self._paths = self._leading_to(self.targets)
        outer = modes.running_node, modes.running_task
        fences = fences_for(start, self._buffers.dependencies)
        try:
            wait_for_forward(fences)
            modes.running_task = self
            if self._is_planned:  # PyTorch holds them, in their roots' dtypes, for the whole pass.
                grads = conformed(start, roots, grads)  # type: ignore[assignment]
            self._buffers.deliver(start, roots, grads)
            self._run_ready_nodes()
            modes.running_node = outer[0]
            for callback in self.final_callbacks:
                callback()
        except Exception as error:
            anomaly.explain(error, modes.running_node)
            raise
        finally:
            modes.running_node, modes.running_task = outer
            self._buffers.clear()
            hold_forward_streams(fences)

    def _run_ready_nodes(self) -> None:
        buffers, state, paths = self._buffers, modes.__dict__, self._paths
        ready, tensors, arrays = buffers.ready, buffers.tensors, buffers.arrays
        if paths is not None:  # A target has more to do than run.
            paths = {node: edges for node, edges in paths.items() if node not in self.targets}
        checks_nan = modes.checks_nan
        goes_slowly = checks_nan or self._is_planned
        may_use_arrays = not (
            goes_slowly or slot.observer or modes.grad_enabled or modes.interceptors
        )
        node: Any
        while ready:
            node = heappop(ready)[1]
            if may_use_arrays and type(node) is PrimitiveNode and node._programs is not None:
                node = HOST.call(run_on_arrays, node, buffers, paths, self.keeps_graph)
                if node is None:
                    return
            state["running_node"] = node
            if arrays and node in arrays:
                tensors[node] = [as_tensor(*arrays.pop(node))]
            edges = node._edges if paths is None else paths.get(node)
            if goes_slowly or not edges or node._hooks is not None or node not in tensors:
                self._run_node(node)
                continue
            grads = tensors.pop(node)  # From here on, all that `_run_node` would do.
            results = node._run(grads, edges)
            if observer := slot.observer:
                observer.node_run(node._sequence, False, grads)
            if not self.keeps_graph and node._release() and observer:
                observer.node_released(node)
            del grads
            buffers.deliver(node, edges, results)
            del results

    def _leading_to(self, targets: set[Node]) -> Paths:
        paths: Paths = {}
        for node in sorted(self._buffers.dependencies, key=_sequence_of):  # Inputs come first.
            wanted = [
                edge if edge and (edge[0] in paths or edge[0] in targets) else None
                for edge in node._edges
            ]
            if any(wanted):
                paths[node] = wanted
        return paths

    def _run_node(self, node: Node) -> None:
        grads, edges = self._buffers.tensors.pop(node, None), node._edges
        if grads is None:
            self._buffers.deliver(node, edges, [None] * len(edges))
            return
        is_leaf, hooked = type(node) is AccumulateGrad, node._hooks is not None
        if is_leaf or hooked or self._paths is not None:
            if not self._receive(node, grads):
                return
            if hooked:
                grads = run_before(node, grads)
            if is_leaf:
                self._run_leaf(node, grads)
                return
            if self._paths is not None:
                edges = self._paths[node]
        if hooked and all(map(_is_none, grads)):
            results: Sequence[Tensor | None] = [None] * len(edges)
        else:
            results = node._run(grads, edges)
        if modes.checks_nan:
            anomaly.check(node, results)
        if observer := slot.observer:
            observer.node_run(node._sequence, not node._edges, grads)
        if hooked:
            results = run_after(node, grads, conformed(node, edges, results))
        elif self._is_planned:  # PyTorch sums and casts them before it frees what the node held.
            results = conformed(node, edges, results)
        if not self.keeps_graph and node._release() and observer:
            observer.node_released(node)
        del grads
        self._buffers.deliver(node, edges, results)

    def _receive(self, node: Node, grads: Gradients) -> bool:
        """Show arrived gradients to tensor hooks and to `captured`; say if the node is to run."""
        is_leaf, is_target = type(node) is AccumulateGrad, node in self.targets
        leads_on = self._paths is None or node in self._paths
        if not leads_on and not is_target:
            return False
        if is_leaf or node._hooks is not None:
            run_tensor_hooks(node, grads)
        if node._hooks is not None:
            self._retain(node, grads)
        if is_target and not self.accumulates:
            self.captured[node] = list(grads)
        return leads_on or (is_leaf and self.accumulates)

    def _run_leaf(self, node: Any, grads: Gradients) -> None:
        if observer := slot.observer:
            observer.node_run(node._sequence, True, grads)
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

"""The backward graph: its nodes, and the edges that gradients follow."""

from __future__ import annotations

import itertools
import traceback
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorlab._backends.interface import Backend
from tensorlab._base.dtypes import dtype
from tensorlab._base.hooks import Hooks, RemovableHandle
from tensorlab._base.modes import modes
from tensorlab._base.shapes import Shape
from tensorlab._core.observer import slot

if TYPE_CHECKING:
    from tensorlab._core.saved import SavedTensor
    from tensorlab._tensor import Tensor

# A node, which of its outputs, and the shape, dtype and device that a gradient for it must have.
Edge: TypeAlias = tuple["Node", int, Shape, dtype, Backend]
Gradients: TypeAlias = list["Tensor | None"]

_next_sequence = itertools.count(1).__next__


class NodeHooks:
    def __init__(self) -> None:
        self.on_outputs: dict[int, Hooks] = {}  # `Tensor.register_hook`
        self.retainers: dict[int, weakref.ref[Tensor]] = {}  # `Tensor.retain_grad`
        self.before = Hooks()
        self.after = Hooks()


class Node:
    """One step of the backward pass."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_edges",
        "_hooks",
        "_observer_module",
        "_observer_tag",
        "_output_count",
        "_sequence",
    )

    _edges: Sequence[Edge | None]  # One for each input that could have a gradient.
    _sequence: int  # Later nodes have higher numbers, never reused. 0 until `record_node`.
    _observer_tag: Any
    _observer_module: int

    _forward_stack: Any = None  # Kept under `detect_anomaly`.
    _streams: Any = None  # `modes.streams` when it was made, unless that was empty.

    def __init__(self, edges: Sequence[Edge | None]) -> None:
        self._edges = edges
        self._sequence = self._observer_module = 0
        self._observer_tag = None
        self._output_count = 1
        self._hooks: NodeHooks | None = None

    def _run(self, grads: Gradients, edges: Sequence[Edge | None]) -> Sequence[Tensor | None]:
        """Turn its outputs' gradients into its inputs'. `edges` has None where none is wanted."""
        raise NotImplementedError

    def _release(self) -> bool:
        """Let go of what was saved for `_run`, and say whether that may have held a tensor."""
        return False

    def _saved_tensors(self) -> list[SavedTensor]:
        """What it holds now, for those who count memory."""
        return []

    def _hook_table(self) -> NodeHooks:
        if self._hooks is None:
            self._hooks = NodeHooks()
        return self._hooks

    def _shown(self) -> Node:
        """Itself, ready for the user to see."""
        return self

    def name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"<{type(self._shown()).__name__} object at {id(self):#x}>"

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """For each input, the node that its gradient goes to and which output of it that is."""
        return tuple(
            (None, 0) if edge is None else (edge[0]._shown(), edge[1]) for edge in self._edges
        )

    @property
    def metadata(self) -> dict[Any, Any]:
        """A dictionary for the user's own notes."""
        return vars(self).setdefault("_metadata", {})

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_outputs)` before this node runs; it may return replacements."""
        return self._hook_table().before.add(hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` after it runs; it may return new `grad_inputs`."""
        return self._hook_table().after.add(hook)


class AccumulateGrad(Node):
    """The end of a path: the backward pass adds what arrives here to a leaf's `.grad`."""

    __slots__ = ("variable",)

    def __init__(self, variable: Tensor) -> None:
        self._edges, self._output_count, self._hooks = (), 1, None
        self.variable = variable

    def name(self) -> str:
        return "torch::autograd::AccumulateGrad"


class Leaf:
    """The autograd state of a tensor that has been told to require a gradient."""

    __slots__ = ("accumulator", "after_accumulating", "hooks", "requires_grad")

    def __init__(self) -> None:
        self.requires_grad = True
        self.accumulator: Callable[[], AccumulateGrad | None] = lambda: None  # Weak: no cycle.
        self.hooks: Hooks | None = None
        self.after_accumulating: Hooks | None = None


def record_node(
    node: Node, results: Sequence[Tensor], outputs: Sequence[Tensor | None] | None = None
) -> None:
    """Add a node to the graph, once it has its edges and has saved what it needs.

    `results` are the tensors that the observer is shown. `outputs` get the node as their history,
    each under its index; None is an output with no gradient. By default that is the first result.
    """
    node._sequence = _next_sequence()
    node._observer_tag, node._observer_module = None, 0
    if outputs is None:
        tensor = results[0]
        tensor._edge = node, 0, tensor._data.shape, tensor._dtype, tensor._storage.backend
        tensor._tracked = True
    elif not node._edges:
        return  # A leaf's node belongs to no one call. The observer finds it through an edge.
    else:
        node._output_count = len(outputs)
        for index, output in enumerate(outputs):
            if output is not None:
                attach(output, node, index)
    state = modes.__dict__
    if state["streams"]:
        node._streams = dict(state["streams"])
    if state["keeps_stacks"]:
        node._forward_stack = traceback.extract_stack()
    if observer := slot.observer:
        observer.node_made(node, results)


def edge_of(tensor: Any) -> Edge | None:
    """Where this tensor's gradient goes, or None if it needs none."""
    view = tensor._view
    if view is not None and view.version != tensor._counter.version:
        view.refresh(tensor)
    edge = tensor._edge
    if edge is not None:
        return edge
    leaf = tensor._leaf
    if leaf is None or not leaf.requires_grad:
        return None
    node = leaf.accumulator()
    if node is None:
        node = AccumulateGrad(tensor)
        record_node(node, (), ())
        leaf.accumulator = weakref.ref(node)
    return node, 0, tensor._data.shape, tensor._dtype, tensor._storage.backend


def history_of(tensor: Tensor) -> Edge | None:
    """The edge to the op that made this tensor; None for a leaf."""
    view = tensor._view
    if view is not None and view.version != tensor._counter.version:
        view.refresh(tensor)
    return tensor._edge


def is_training_leaf(tensor: Tensor) -> bool:
    """Whether it has been told to require a gradient, and not frozen since."""
    return tensor._leaf is not None and tensor._leaf.requires_grad


def needs_grad(tensor: Any) -> bool:
    if not tensor._tracked:
        return False
    return (tensor._leaf is not None and tensor._leaf.requires_grad) or bool(history_of(tensor))


def may_need_grad(tensors: Iterable[Tensor]) -> bool:
    """False only if none does. For many tensors it is far quicker than `needs_grad`."""
    for tensor in tensors:
        if tensor._edge is not None or tensor._leaf is not None:
            return True
        if (view := tensor._view) is not None and view.version != tensor._counter.version:
            return True
    return False


def attach(tensor: Tensor, node: Node, output: int) -> None:
    """Make a tensor one of the outputs of a recorded node."""
    tensor._edge = node, output, tensor._data.shape, tensor._dtype, tensor._storage.backend
    tensor._tracked = True


def replace_history(tensor: Tensor, edge: Edge | None) -> None:
    """Give a tensor a new edge after a write. `retain_grad` follows it; hooks stay behind."""
    old = tensor._edge
    if old is not None and edge is not None and (hooks := old[0]._hooks) is not None:
        retainer = hooks.retainers.get(old[1])
        if retainer is not None and retainer() is tensor:
            edge[0]._hook_table().retainers[edge[1]] = hooks.retainers.pop(old[1])
    tensor._edge = edge
    if edge is not None:
        tensor._tracked = True

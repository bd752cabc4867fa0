"""Views: tensors that share a storage, and how their history follows writes to it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, ClassVar

from tensorlab._backends.cpu import HOST, SMALL
from tensorlab._backends.meta_array import MetaArray
from tensorlab._base.modes import modes
from tensorlab._base.shapes import is_column
from tensorlab._core.dispatch import apply
from tensorlab._core.graph import (
    Edge,
    Gradients,
    Node,
    edge_of,
    is_training_leaf,
    needs_grad,
    record_node,
    replace_history,
)
from tensorlab._core.interceptor import intercept
from tensorlab._core.observer import slot
from tensorlab._core.operands import expect_tensor
from tensorlab._core.primitive import Primitive
from tensorlab._core.tensor_base import (
    Geometry,
    TensorBase,
    alias,
    alias_at,
    geometry_of,
    in_bytes,
    in_elements,
    set_data,
)
from tensorlab._core.tensor_key import TensorKey, key_of, tensor_key
from tensorlab._core.tracking import BackwardRule, PrimitiveNode, Programs, record_call

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


class ViewPrimitive(Primitive):
    """An op that moves no data, so that every backend shares it and no kernel runs.

    `geometry(a, *constants)` takes the place of `rule` and `forward`. It turns the `Geometry` of
    the input into that of the result, or a list of them if `outputs` is None. It must stay inside
    the storage, and depend on its arguments alone, since its answers are remembered.
    Gradients are written as for any primitive.
    """

    geometry: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.execute = partial(apply_view, cls)
        if hasattr(cls, "geometry"):
            code = cls.geometry.__code__
            cls.parameters, cls.variadic = code.co_varnames[: code.co_argcount], False
            cls.annotations = ("Array",) + ("",) * (code.co_argcount - 1)


class _Overwritten(Node):
    """The history of such an output, or of a view of one, after a write to its memory."""

    def _run(self, grads: Gradients, edges: Sequence[Edge | None]) -> Gradients:
        raise RuntimeError(
            "The output of a custom Function, or of a module with a full backward hook, is a view "
            "of its input, and that has been modified inplace. Clone one of them before the write."
        )


ViewStep = tuple[type[ViewPrimitive], Sequence[Any], int | None]  # The last: which of its results.


class ViewInfo:
    """The last of the steps that lead from a base to a view of it."""

    __slots__ = ("_base", "constants", "follows_base", "op", "output", "previous", "version")

    def __init__(
        self, source: Tensor, op: type[ViewPrimitive], constants: Sequence[Any], output: int | None
    ) -> None:
        previous = source._view
        if previous is not None and is_training_leaf(source):
            previous = None  # A view that was made a leaf starts a history of its own.
        self._base: Tensor = source if previous is None else previous._base
        self.previous: ViewInfo | None = previous
        self.op, self.constants, self.output = op, constants, output
        self.version = source._counter.version  # When the view's history was last right.
        self.follows_base: bool = modes.grad_enabled and (previous is None or previous.follows_base)

    @property
    def base(self) -> Tensor:
        """The tensor that the steps start from: if that has changed shape since, an alias of it."""
        base = self._base
        return base if base._view is None or base._leaf is not None else base._view.base

    @property
    def passes_function(self) -> bool:
        """Whether one of the steps is a custom function's, so that they cannot be replayed."""
        return not self.follows_base and any(step[0] is Returned for step in self.steps())

    def steps(self) -> list[ViewStep]:
        """Every step from the base, first to last."""
        steps: list[ViewStep] = []
        step: ViewInfo | None = self
        while step is not None:
            steps.append((step.op, step.constants, step.output))
            step = step.previous
        return steps[::-1]

    @staticmethod
    def replay(steps: list[ViewStep], base: Tensor) -> Tensor:
        """The same view of any tensor that is laid out like the base."""
        for op, constants, output in steps:
            made = apply_view(op, base, *constants)
            base = made if output is None else made[output]
        return base

    def invalidate(self) -> None:
        """Have the view's history rebuilt at its next use, whatever the version counter says."""
        self.version = -2

    def refresh(self, view: Tensor) -> None:
        """Rebuild a view's history from its base's, after a write to their storage."""
        self.version = view._counter.version
        if live_view(view) is None or is_training_leaf(view):
            return
        if self.passes_function:
            if view._edge is not None:
                record_node(_Overwritten([view._edge]), (view,))
        elif self.follows_base and needs_grad(self.base):
            outer = modes.grad_enabled, modes.interceptors
            try:
                # The interceptors saw these views when they were made. Only the nodes are new.
                modes.grad_enabled, modes.interceptors = True, ()
                replace_history(view, edge_of(self.replay(self.steps(), self.base)))
            finally:
                modes.grad_enabled, modes.interceptors = outer


def live_view(tensor: Tensor) -> ViewInfo | None:
    """A tensor's `ViewInfo`. It is dropped if the base moved to other memory, as by `.data =`."""
    view = tensor._view
    if view is not None and view.base._storage is not tensor._storage:
        view = tensor._view = None
    return view


class _DecidedView:
    """What a view op does to one kind of tensor, at one offset."""

    __slots__ = ("axes", "is_column", "key", "offset", "programs", "rule", "saved")

    def __init__(
        self, op: type[ViewPrimitive], constants: tuple[Any, ...], source: TensorKey, offset: int
    ) -> None:
        strides = in_elements(source.strides, source.dtype.itemsize)
        before = Geometry(source.shape, strides, offset, source.dtype)
        shape, byte_strides, self.offset, element = in_bytes(op.geometry(before, *constants))
        self.key = tensor_key(source.backend, element, shape, byte_strides, source.has_data)
        is_on_host = source.has_data and source.backend.xp is HOST.xp
        self.axes = axes_between(source, self.key) if is_on_host and self.offset == offset else None
        self.is_column = is_column(shape)
        self.rule: BackwardRule | None = None  # Once known, if it saves no tensor.
        self.saved: list[Any] | None = None
        self.programs = Programs() if source.backend is HOST and 0 < source.size < SMALL else None


# A model asks for the same few at every step.
_decided_view: Callable[..., _DecidedView] = lru_cache(maxsize=4096)(_DecidedView)


def axes_between(source: TensorKey, view: TensorKey) -> tuple[int, ...] | None:
    """The transposition that gives the one from the other, if any does."""
    if view.dtype is not source.dtype or len(view.shape) != len(source.shape):
        return None
    unused: list[Any] = list(zip(source.shape, source.strides, strict=True))
    axes = []
    for dimension in zip(view.shape, view.strides, strict=True):
        if dimension not in unused:
            return None
        axes.append(unused.index(dimension))
        unused[axes[-1]] = None
    return tuple(axes)


def apply_view(op: type[ViewPrimitive], source: Tensor, *constants: Any) -> Any:
    """`apply` for a view op, with one call fewer. With any number of outputs it gives a tuple."""
    if not isinstance(source, TensorBase):
        expect_tensor(source, op.name)
    if modes.interceptors:
        return intercept(apply, op, source, *constants)
    if op.outputs is None:
        return _several_views(op, source, constants)
    decided = _decided_view(op, constants, source._tensor_key or key_of(source), source._offset)
    key = decided.key
    if decided.axes is None:
        result = alias_at(source, (key.shape, key.strides, decided.offset, key.dtype))
        result._tensor_key = key if key.has_data is (type(result._data) is not MetaArray) else None
    else:
        result = alias(source)
        result._data, result._tensor_key = source._data.transpose(decided.axes), key
    result._view = ViewInfo(source, op, constants, None)
    result._tracked = True  # Its base may come to need a gradient later.
    if decided.is_column and (observer := slot.observer):
        observer.column_viewed(op.name, source, result)
    if not (source._tracked and modes.grad_enabled):
        return result
    if decided.rule is None:
        record_call(op, (source, *constants), (result,))
        node: Any = result._edge and result._edge[0]
        if node is not None and not node._rule.saves_tensors:
            decided.saved, decided.rule = node._saved, node._rule
    elif (edge := edge_of(source)) is not None:
        node = PrimitiveNode()
        node._edges = (edge,)
        node._rule, node._saved, node._programs = decided.rule, decided.saved, decided.programs
        node._hooks = None
        node._output_count = 1
        record_node(node, (result,))
    return result


def _several_views(
    op: type[ViewPrimitive], source: Tensor, constants: tuple[Any, ...]
) -> tuple[Tensor, ...]:
    results: list[Tensor] = []
    layout = None
    for output, each in enumerate(op.geometry(geometry_of(source), *constants)):
        shape, strides, offset, element = each
        if (shape, strides) != layout:  # Most are like the one before, and share its key.
            layout, byte_strides, key = (shape, strides), in_bytes(each)[1], None
        result = alias_at(source, (shape, byte_strides, offset, element))
        result._tensor_key = key = key or key_of(result)
        result._view, result._tracked = ViewInfo(source, op, constants, output), True
        results.append(result)
    if observer := slot.observer:
        for result in results:
            if is_column(result._data.shape):
                observer.column_viewed(op.name, source, result)
    if source._tracked and modes.grad_enabled and results:
        record_call(op, (source, *constants), results)
    return tuple(results)


class Returned(ViewPrimitive):
    """Marks a custom function's output that shares an input's memory. It cannot be replayed."""


def become_view(tensor: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Change a tensor's geometry in place, as `squeeze_` does; `function` makes the new view."""
    if needs_grad(tensor) and tensor._edge is None and modes.grad_enabled:
        raise RuntimeError(
            "a leaf Variable that requires grad is being used in an in-place operation."
        )
    former = alias(tensor)
    former._edge, former._tracked, former._view = tensor._edge, tensor._tracked, tensor._view
    former._stands_for = weakref.ref(tensor)
    # Whatever the mode, it stays the same tensor: its history must follow the new geometry.
    enabled, modes.grad_enabled = modes.grad_enabled, True
    try:
        changed = function(former)
    finally:
        modes.grad_enabled = enabled
    if changed is not former:
        set_data(tensor, changed._data)
        tensor._offset = changed._offset
        tensor._view, tensor._tracked = changed._view, True
        replace_history(tensor, changed._edge)
    return tensor


def shown_base(tensor: Tensor) -> Tensor | None:
    """The tensor that the user knows this one as a view of; None if it only changed shape."""
    if tensor._view is None:
        return None
    base = tensor._view.base
    owner = None if base._stands_for is None else base._stands_for()
    if owner is None:
        return base
    return None if owner is tensor else owner

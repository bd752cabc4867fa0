"""Writes to existing tensors: in-place ops and `out=`, derived from the pure op."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from tensorlab._backends.array_module import Array
from tensorlab._backends.cpu import HOST, SMALL
from tensorlab._backends.interface import Backend
from tensorlab._base.dtypes import can_cast, dtype
from tensorlab._base.modes import modes
from tensorlab._base.shapes import Shape, dense_strides
from tensorlab._core.calls import checked_rule, count_writes, finish, locate, run_reference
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
from tensorlab._core.interceptor import Interceptor, flush_deferred, intercept
from tensorlab._core.observer import slot
from tensorlab._core.operands import common_backend, expect_tensor
from tensorlab._core.primitive import Primitive, Spec
from tensorlab._core.tensor_base import TensorBase, alias, strides_of
from tensorlab._core.tracking import backward_rule_for, record_call
from tensorlab._core.views import ViewInfo, live_view

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class CopySlices(Node):
    """A base after a write through a view: the old base outside the region, the value inside."""

    __slots__ = ("_steps", "_strides")

    def __init__(self, view: ViewInfo, value: Edge | None) -> None:
        super().__init__((edge_of(view.base), value))
        self._steps = view.steps()  # Not the view: it holds the base, which will hold this node.
        shape, strides = view.base._data.shape, strides_of(view.base)
        self._strides = dense_strides(shape) if 0 in strides else strides

    def _run(self, grads: Gradients, edges: Sequence[Edge | None]) -> Sequence[Tensor | None]:
        grad = grads[0]
        assert grad is not None
        outside = grad.new_empty_strided(grad.shape, self._strides).copy_(grad)
        region = ViewInfo.replay(self._steps, outside)
        inside = None if edges[1] is None else region.clone()
        region.zero_()
        return outside, inside


def check_writable(target: Tensor, op: str, recording: bool) -> None:
    """Refuse a write that would lose a gradient or that has no one meaning."""
    if modes.interceptors:
        flush_deferred()
    data, view = target._data, target._view
    if target._counter.version < 0 and not modes.inference:
        raise RuntimeError(
            f"{op}: Inplace update to inference tensor outside InferenceMode is not allowed. "
            "Clone it first to get a normal tensor."
        )
    if 0 in data.strides and data.size:
        spread = zip(data.shape, data.strides, strict=True)
        overlaps = any(size > 1 and not stride for size, stride in spread)
        if overlaps and op != "fill":  # Filling gives every element the same value anyway.
            raise RuntimeError(
                f"{op}: unsupported operation: more than one element of the written-to tensor "
                "refers to a single memory location. Please clone() the tensor first."
            )
    if not recording:
        return
    advice = "Write under `with torch.no_grad():`, or to a clone."
    if is_training_leaf(target):
        raise RuntimeError(
            f"a leaf Variable that requires grad is being used in an in-place operation. {advice}"
        )
    if view is not None and view.passes_function:
        raise RuntimeError(
            "The output of a custom Function or of a full backward hook is a view of its input and "
            "is being modified inplace, which would bypass its backward. Clone it first."
        )
    if view is not None and not view.follows_base:
        raise RuntimeError(
            "A view was created in no_grad mode and is being modified inplace with grad mode "
            "enabled. Make the view and write to it in the same mode."
        )
    if view is not None and is_training_leaf(view.base):
        raise RuntimeError(
            "a view of a leaf Variable that requires grad is being used in an in-place "
            f"operation. {advice}"
        )


def _check_fits(target: Tensor, shape: Shape | None, element: dtype, op: str) -> None:
    if shape != target._data.shape:
        raise RuntimeError(
            f"{op}: output with shape {list(target._data.shape)} doesn't match the broadcast "
            f"shape {list(shape or ())}"
        )
    if not can_cast(element, target._dtype):
        raise RuntimeError(
            f"{op}: result type {element} can't be cast to the desired output type {target._dtype}"
        )


def is_recording(target: Tensor, args: Sequence[Any]) -> bool:
    if not modes.grad_enabled:
        return False
    view = live_view(target)
    if view is not None and needs_grad(view.base):
        return True
    return any(isinstance(arg, TensorBase) and needs_grad(arg) for arg in (target, *args))


def rebase(target: Tensor, edge: Edge | None) -> None:
    """Make `edge` the history of what was just written to `target`."""
    view = target._view
    if view is None:
        replace_history(target, edge)
    elif edge is not None or needs_grad(view.base):
        node, written = CopySlices(view, edge), alias(view.base)
        record_node(node, (view.base,), (written,))
        replace_history(view.base, written._edge)
        view.invalidate()  # Its history may have been read since the write.


def apply_into(target: Tensor, op: type[Primitive], *args: Any) -> Tensor:
    """Run a primitive of one result straight into `target`, which is usually among `args`."""
    if modes.interceptors:
        flush_deferred()
        if is_recording(target, args):  # Here, so that the interceptors see the copies being made.
            args = _as_they_were(target, op, args)
        return intercept(apply_into, target, op, *args)
    if op.execute_into is not None:
        return op.execute_into(target, *args)
    backend, tensors, host_scalars, has_data = locate(op, args, target._storage.backend)
    if backend is not target._storage.backend:
        common_backend(op.name, (target, *args))
    spec: Spec = checked_rule(op, args)
    arrays = list(args)
    for position in tensors:
        data = args[position]._data
        arrays[position] = data[()] if position in host_scalars else data
    _check_fits(target, spec.shape, spec.dtype, op.name)
    recording = is_recording(target, args)
    check_writable(target, op.name, recording)
    if recording:
        args = _as_they_were(target, op, args)
    observer = slot.observer
    mark = backend.begin(observer is not None)
    if has_data and target._storage.has_data:
        backend.call(_compute_into, target._data, op, backend, arrays, spec)
    if observer or backend.is_gpu:
        finish(op, args, (target,), backend, mark, observer)
    count_writes((target,), op.name)
    if recording:
        written = alias(target)
        record_call(op, args, (written,))
        rebase(target, written._edge)
    return target


def _as_they_were(target: Tensor, op: type[Primitive], args: Sequence[Any]) -> tuple[Any, ...]:
    """The arguments, with a copy of each that the gradient needs and the write could destroy."""
    kept = list(args)
    rule, _ = backward_rule_for(op, args)
    for position in rule.saved_positions if rule else ():
        if isinstance(args[position], TensorBase) and args[position]._storage is target._storage:
            kept[position] = args[position].clone()
    return tuple(kept)


def _compute_into(
    target: Array, op: type[Primitive], backend: Backend, arrays: list[Any], spec: Spec
) -> None:
    if spec.compute is not None:
        arrays = op.prepare(backend.xp, arrays, spec)
        if spec.order is not None:
            target = target.transpose(spec.order)
    kernel = backend.kernel_for(op, into=True)
    if kernel is not None and kernel(target, *arrays) is not NotImplemented:
        return
    if op.update is not None and arrays[0] is target:
        op.update(backend.xp, *arrays)
        return
    kernel = backend.kernel_for(op)
    if kernel is None or (made := kernel(*arrays)) is NotImplemented:
        made = run_reference(op, backend, arrays)
    backend.xp.assign(target, made)


class _Redirection(Interceptor):
    """Turns the last call of a pure function into a write to the in-place form's tensor."""

    in_backward = in_recomputation = False
    wrote = False

    def __init__(self, target: Tensor, primitive: type[Primitive]) -> None:
        self.target, self.primitive = target, primitive

    def apply(self, op: type[Primitive], *args: Any) -> Any:
        if op is not self.primitive:
            return NotImplemented
        self.wrote = True
        return apply_into(self.target, op, *args)


def in_place(function: Function, primitive: type[Primitive] | None = None) -> Function:
    """Derive `add_` from `add`: the result goes into the first argument.

    Name the `primitive` if the function ends by returning a call of it: that call then writes
    straight into the tensor. Otherwise the result is computed apart and copied.
    """
    name = f"{function.__name__}_"

    @functools.wraps(function)
    def writing(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        expect_tensor(input, name)
        if "out" in kwargs:
            raise TypeError(f"{name}() writes to its input and takes no 'out'")
        if primitive is not None and primitive.elementwise and _is_plain_and_small(input):
            try:
                result = function(input, *args, **kwargs)
            except RuntimeError:
                pass  # The general route may have an earlier error to raise.
            else:
                alike = result._dtype is input._dtype and result._data.shape == input._data.shape
                storage = result._storage
                if alike and not result._tracked and storage.backend is HOST and storage.has_data:
                    input._data[...] = result._data
                    input._counter.version += 1
                    return input
        if primitive is not None:
            redirection, outer = _Redirection(input, primitive), modes.interceptors
            try:  # `redirection.run`, without the calls that an optimizer's loop would notice.
                modes.interceptors = (*outer, redirection)
                result = function(input, *args, **kwargs)
            finally:
                modes.interceptors = outer
            if redirection.wrote:
                return input
            if not (is_recording(input, (result,)) or _may_record_unseen()):
                return store(input, result, name)
        recording = is_recording(input, (*args, *kwargs.values()))
        check_writable(input, name, recording)
        operand = input.clone() if recording or _may_record_unseen() else input
        return store(input, function(operand, *args, **kwargs), name)

    writing.__name__ = writing.__qualname__ = name
    writing.__doc__ = f"`{function.__name__}`, written into its first argument."
    return cast("Function", writing)


def _is_plain_and_small(target: Tensor) -> bool:
    """Whether it is quicker to compute apart and assign, with nothing to check or report."""
    if slot.observer or modes.interceptors:
        return False
    data = target._data
    return (
        target._storage.backend is HOST
        and data.size < SMALL
        and HOST.data_limit == math.inf
        and not (target._tracked and modes.grad_enabled)
        and target._counter.version >= 0
        and 0 not in data.strides
    )


def _may_record_unseen() -> bool:
    stack = modes.interceptors
    return bool(stack) and modes.grad_enabled and any(each.hides_history for each in stack)


def store(target: Tensor, result: Tensor, op: str) -> Tensor:
    """Finish an in-place op whose result was computed apart."""
    common_backend(op, (target, result))
    _check_fits(target, result._data.shape, result._dtype, op)
    return target.copy_(result)


def with_out(function: Function) -> Function:
    """Let a function take `out=`: a tensor, or a tuple of them for several results."""

    @functools.wraps(function)
    def accepting_out(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return result if out is None else fill_out(function.__name__, result, out, args)

    return cast("Function", accepting_out)


def _overlaps(target: Tensor, values: Sequence[Any]) -> bool:
    return any(
        _overlaps(target, each)
        if isinstance(each, (tuple, list))
        else isinstance(each, TensorBase) and each._storage is target._storage
        for each in values
    )


def fill_out(op: str, result: Any, out: Any, inputs: Sequence[Any] = ()) -> Any:
    """Copy a result into `out=`, which is resized to fit, and return that."""
    several = isinstance(result, (tuple, list))
    if several and (not isinstance(out, (tuple, list)) or len(out) != len(result)):
        raise TypeError(f"{op}(): argument 'out' must be a tuple of {len(result)} tensors")
    pairs = list(zip(result, out, strict=True)) if several else [(result, out)]
    for value, target in pairs:
        expect_tensor(target, op, "out")
        if is_recording(target, (value,)):
            raise RuntimeError(
                f"{op}(): functions with out=... arguments don't support automatic "
                "differentiation, but one of the arguments requires grad."
            )
        common_backend(op, (target, value))
        _check_fits(target, target._data.shape, value._dtype, op)
        check_writable(target, op, False)
        if (
            target._data.shape != value._data.shape
            and target._data.size
            and _overlaps(target, inputs)
        ):
            raise RuntimeError(
                f"{op}: unsupported operation: 'out' would have to be resized, and it refers to "
                "the same memory as an input. Pass another tensor."
            )
    for value, target in pairs:
        target.resize_(value._data.shape).copy_(value)
    if not several:
        return out
    return type(result)(*out) if hasattr(result, "_fields") else tuple(out)

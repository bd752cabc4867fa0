"""Ops whose gradient the user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tensorlab._base.dtypes import FLOATING
from tensorlab._base.modes import modes
from tensorlab._core.calls import count_write
from tensorlab._core.grad_mode import no_grad
from tensorlab._core.graph import Edge, Gradients, Node, edge_of, needs_grad, record_node
from tensorlab._core.interceptor import flush_deferred
from tensorlab._core.saved import SavedTensor, already_freed, save
from tensorlab._core.tensor_base import alias
from tensorlab._core.tracking import output_specs, zero_filled
from tensorlab._core.views import Returned, ViewInfo
from tensorlab._core.writes import check_writable, rebase
from tensorlab._tensor import Tensor

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class FunctionCtx(Node):
    """The `ctx` of a custom function, which is also its node in the graph."""

    _function: ClassVar[type[Function]]
    needs_input_grad: tuple[bool, ...]

    _tensor_places: Sequence[int] = ()
    _specs: Sequence[Any] = ()
    _to_save: tuple[Any, ...] = ()
    _for_forward: tuple[Any, ...] = ()
    _shown_as_saved: tuple[Any, ...] | None = None
    _dirty: tuple[Tensor, ...] = ()
    _constant: tuple[Tensor, ...] = ()
    _saved: Sequence[SavedTensor | None] | None = ()
    _zero_fills = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`, with the same checks and hooks as any op's."""
        for index, tensor in enumerate(tensors):
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_backward can only save tensors, but argument {index} is a "
                    f"{type(tensor).__name__}; keep that as an attribute of ctx"
                )
        self._to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `jvp`, which reads them as `saved_tensors`."""
        self._for_forward = tensors

    def mark_dirty(self, *args: Tensor) -> None:
        """Say which inputs `forward` wrote to. It must return them."""
        self._dirty = args

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Say which outputs have no gradient."""
        self._constant = args

    def set_materialize_grads(self, value: bool) -> None:
        """With False, an unused output's gradient reaches `backward` as None, not as zeros."""
        self._zero_fills = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self._shown_as_saved is not None:
            return self._shown_as_saved
        if self._saved is None:
            raise already_freed(self)
        return tuple(each and each.unpack(self, True) for each in self._saved)

    saved_variables = saved_tensors

    def _with_saved(self, saved: Sequence[Any], method: Callable[..., Any], *args: Any) -> Any:
        """Call a method of the function, with these as `saved_tensors`."""
        try:
            self._shown_as_saved = tuple(saved)
            return method(*args)
        finally:
            self._shown_as_saved = None

    def _forget_arguments(self) -> None:
        """A node that held its own output would never be freed."""
        self._to_save = self._for_forward = self._dirty = self._constant = ()

    def _saved_tensors(self) -> list[SavedTensor]:
        return [each for each in self._saved or () if each is not None]

    def _release(self) -> bool:
        if self._saved:
            self._saved = None
        return True

    def _run(self, grads: Gradients, edges: Sequence[Edge | None]) -> Gradients:
        if self._zero_fills:
            grads = zero_filled(grads, self._specs)
        returned = self._function.backward(self, *grads)
        returned = returned if isinstance(returned, tuple) else (returned,)
        count = len(self.needs_input_grad)
        if len(returned) < count or any(extra is not None for extra in returned[count:]):
            raise RuntimeError(
                f"function {self.name()} returned an incorrect number of gradients (expected "
                f"{count}, got {len(returned)}): one for each input, None where there is none"
            )
        for place, grad in enumerate(returned):
            if grad is not None and not isinstance(grad, Tensor):
                raise TypeError(f"{self.name()} returned a {type(grad).__name__} as a gradient")
            if grad is not None and place not in self._tensor_places:
                raise RuntimeError(
                    f"function {self.name()} returned a gradient different than None at position "
                    f"{place + 1}, but the corresponding forward input was not a Tensor"
                )
        return [returned[place] for place in self._tensor_places]

    def _adopt(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """Make the outputs this node's, and save what was asked for."""
        results = list(outputs)
        self._specs = output_specs(outputs)
        attached: list[Tensor | None] = [None] * len(outputs)
        numbers: dict[int, int] = {}
        for index, output in enumerate(outputs):
            if not isinstance(output, Tensor):
                continue
            dirty, twin = _among(output, self._dirty), alias(output)
            if not dirty:
                results[index] = twin
            if output._dtype._kind < FLOATING or _among(output, self._constant):
                continue
            attached[index] = twin
            if dirty:
                check_writable(output, self.name(), True)
            else:
                _guard_alias(twin, inputs)
            if dirty or not _among(output, inputs):
                numbers[id(output)] = index
        self._saved = [t if t is None else save(t, numbers.get(id(t))) for t in self._to_save]
        record_node(self, [each for each in results if isinstance(each, Tensor)], attached)
        for result, written in zip(results, attached, strict=True):
            if written is not None and written is not result:
                rebase(result, written._edge)
                for each in self._to_save:  # Saving a view read its history from before the write.
                    if each is not None and each._view and each._storage is result._storage:
                        each._view.invalidate()
        return results


def _among(tensor: Tensor, values: Sequence[Any]) -> bool:
    return any(tensor is value for value in values)


def _guard_alias(result: Tensor, inputs: Sequence[Any]) -> None:
    """A recorded write to an input's memory would leave that input's history wrong."""
    for each in inputs:
        if isinstance(each, Tensor) and each._storage is result._storage:
            result._view = ViewInfo(each, Returned, (), None)
            result._view.follows_base = False
            return


def _unrecorded(output: Any, inputs: Sequence[Any], dirty: Sequence[Tensor]) -> Any:
    """An output of a call that left no node: it is never an input itself, and has no history."""
    if not isinstance(output, Tensor) or _among(output, dirty):
        return output
    if _among(output, inputs):
        return output.view_as(output)
    return alias(output) if needs_grad(output) else output


class Function:
    """Subclass this with static `forward(ctx, *inputs)` and `backward(ctx, *grads)`; call `apply`.

    Or leave `ctx` out of `forward`, and define `setup_context(ctx, inputs, output)`, as the
    transforms of `tensorlab.func` need. For `vmap`, also set `generate_vmap_rule`, or define a
    static `vmap(info, in_dims, *inputs)` that returns `(output, out_dims)`.
    """

    forward: ClassVar[Callable[..., Any]]
    generate_vmap_rule: ClassVar[bool] = False
    _context_class: ClassVar[type[FunctionCtx]]

    def __init_subclass__(cls) -> None:
        cls._context_class = type(f"{cls.__name__}Backward", (FunctionCtx,), {"_function": cls})

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError(f"call {type(self).__name__}.apply(...), not an instance of it")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Return a gradient, or None, for each input of `forward`."""
        if hasattr(ctx._function, "vjp"):  # Its other name.
            return ctx._function.vjp(ctx, *grad_outputs)
        raise NotImplementedError(f"{ctx._function.__name__} needs a static `backward` method")

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        """For forward mode: return a tangent for each output, given one for each input."""
        raise NotImplementedError(
            "You must implement the jvp function for custom autograd.Function to use it with "
            f"forward mode AD: {ctx._function.__name__} has none"
        )

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and record it for the backward pass."""
        if not hasattr(cls, "forward"):
            raise NotImplementedError(f"{cls.__name__} needs a static `forward` method")
        setup = getattr(cls, "setup_context", None)
        if setup is not None or kwargs:
            context = (None,) if setup is None else ()
            bound = inspect.signature(cls.forward).bind(*context, *args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(
                    f"{cls.__name__}.forward must take {list(bound.kwargs)} by position too, "
                    "since `backward` answers by position"
                )
            args = bound.args[len(context) :]
        for interceptor in modes.interceptors[::-1]:
            if (result := interceptor.custom_function(cls, args)) is not NotImplemented:
                return result

        def forward(ctx: FunctionCtx) -> Any:
            if setup is None:
                return cls.forward(ctx, *args)
            returned = cls.forward(*args)
            setup(ctx, args, returned)
            return returned

        return cls._call(args, forward)

    @classmethod
    def _call(cls, args: tuple[Any, ...], forward: Callable[[FunctionCtx], Any]) -> Any:
        """Record a node for the results of `forward(ctx)`."""
        places = [place for place, arg in enumerate(args) if isinstance(arg, Tensor)]
        ctx = cls._context_class(
            [edge_of(args[at]) if modes.grad_enabled else None for at in places]
        )
        ctx._tensor_places = places
        ctx.needs_input_grad = tuple(isinstance(arg, Tensor) and needs_grad(arg) for arg in args)
        enabled = modes.grad_enabled
        try:
            modes.grad_enabled = False  # Not `with no_grad()`, whose exit a Ctrl-C can skip.
            returned = forward(ctx)
            modes.grad_enabled = enabled
            outputs = returned if isinstance(returned, tuple) else (returned,)
            if ctx._dirty:
                flush_deferred()
            for tensor in ctx._dirty:
                if not _among(tensor, outputs):
                    raise RuntimeError("a tensor passed to mark_dirty must be returned by forward")
                count_write(tensor, cls.__name__)
            if any(ctx._edges):
                results = ctx._adopt(args, outputs)
            else:
                results = [_unrecorded(each, args, ctx._dirty) for each in outputs]
        finally:
            modes.grad_enabled = enabled
            ctx._forget_arguments()
        return tuple(results) if isinstance(returned, tuple) else results[0]


class _NotDifferentiable(Function):
    @staticmethod
    def forward(ctx: Any, *values: Any) -> Any:
        return values

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise RuntimeError(
            "trying to differentiate twice a function that was marked with @once_differentiable"
        )


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that is not written in differentiable ops, so that trying is an error."""

    @functools.wraps(backward)
    def guarded(ctx: Any, *grads: Any) -> Any:
        with no_grad():
            returned = backward(ctx, *grads)
        if not modes.grad_enabled or not any(g is not None and g.requires_grad for g in grads):
            return returned
        listed = returned if isinstance(returned, tuple) else (returned,)
        leaves = [None if each is None else each.detach().requires_grad_() for each in listed]
        return _NotDifferentiable.apply(*leaves)

    return guarded

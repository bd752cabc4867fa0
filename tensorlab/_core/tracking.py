"""Builds the graph node of a primitive's call, saving only what its gradients mention."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from tensorlab._base.bus import bus
from tensorlab._base.dtypes import FLOATING
from tensorlab._base.modes import modes
from tensorlab._core.graph import Edge, Gradients, Node, announce, attach, edge_of, next_sequence
from tensorlab._core.primitive import Primitive, parameter_names
from tensorlab._core.saved import Saved, already_freed
from tensorlab._core.tensor_base import TensorBase, allocate, strides_of

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

Fetch = Callable[[Sequence[Any], Sequence[Any]], Any]  # From the arguments and the results.

_DETAILS: dict[str, Callable[[Any], Any]] = {
    "shape": lambda tensor: tensor._data.shape,
    "strides": strides_of,
    "dtype": lambda tensor: tensor._dtype,
    "device": lambda tensor: tensor._storage.backend.device,
}


class Plan:
    """What to save and what to call, for one primitive and one choice of inputs with gradients."""

    def __init__(self, op: type[Primitive], count: int, needs: tuple[bool, ...]) -> None:
        self.op = op
        self.node_class = _node_class(op.node_name)
        self.joint = getattr(op, "backward", None)
        self.names: list[str] = []
        self.calls: list[tuple[int, Callable[..., Any], list[int]]] = []
        if self.joint is not None:
            self.names = list(parameter_names(self.joint)[2:])
        else:
            for slot, position in enumerate(differentiable_positions(op, count)):
                if needs[slot]:
                    self._add_call(slot, op.parameters[position])
        self.fetches = [self._fetcher(name) for name in self.names]
        self.saved_positions = op.positions(self.names, count)
        tensors = {*op.annotated("Array", "Index", "Mask"), *(op.outputs or ()), *op.extras}
        self.saves_tensors = not tensors.isdisjoint(self.names)
        self.one_output = op.outputs is not None and len(op.outputs) == 1

    def _add_call(self, slot: int, parameter: str) -> None:
        formula = getattr(self.op, f"grad_{parameter}", None) or _missing(self.op, parameter)
        mentioned = parameter_names(formula)[1:]
        self.names += [name for name in mentioned if name not in self.names]
        self.calls.append((slot, formula, [self.names.index(name) for name in mentioned]))

    def _fetcher(self, name: str) -> Fetch:
        op = self.op
        outputs = op.outputs or ()
        if name in outputs:
            index = outputs.index(name)
            return lambda args, results: Saved(results[index], index)
        if name in op.extras:
            index = op.extras.index(name) - len(op.extras)
            return lambda args, results: Saved(results[index])
        read: Callable[[Any], Any] = Saved
        if name not in op.parameters:
            name, _, detail = name.rpartition("_")
            read = _DETAILS[detail]
        at = op.parameters.index(name)
        if op.variadic and at == len(op.parameters) - 1:
            return lambda args, results: SavedList(
                [read(arg) if isinstance(arg, TensorBase) else arg for arg in args[at:]]
            )
        if read is not Saved:  # A number or None has no shape: it gives None.
            return lambda args, results: (
                read(args[at]) if isinstance(args[at], TensorBase) else None
            )
        return lambda args, results: (
            read(args[at]) if isinstance(args[at], TensorBase) else args[at]
        )


class SavedList(list[Any]):
    """What was kept of a variadic parameter."""


def _missing(op: type[Primitive], parameter: str) -> Callable[..., Any]:
    def formula(grad: Tensor) -> Tensor:
        raise NotImplementedError(
            f"the derivative for '{op.name}' with respect to '{parameter}' is not implemented; "
            "detach() that input"
        )

    return formula


class PrimitiveNode(Node):
    __slots__ = ("_plan", "_saved")

    _plan: Plan
    _saved: list[Any] | None
    _output_specs: list[Any]  # With several outputs: what zeros for each would look like.

    def _run(self, grads: Gradients, edges: Sequence[Edge | None]) -> Sequence[Tensor | None]:
        plan, saved = self._plan, self._saved
        if saved is None:
            raise already_freed(self)
        if plan.saves_tensors:
            unpack = Saved.unpack_with_history if modes.grad_enabled else Saved.unpack
            saved = [
                unpack(each, self)
                if type(each) is Saved
                else [unpack(item, self) if type(item) is Saved else item for item in each]
                if type(each) is SavedList
                else each
                for each in saved
            ]
        grad: Any = grads[0]
        if not plan.one_output:
            grad = zero_filled(grads, self._output_specs) if plan.op.zero_fills else grads
        if plan.joint is not None:
            return plan.joint(grad, [edge is not None for edge in edges], *saved)
        results: Gradients = [None] * len(edges)
        for slot, formula, picks in plan.calls:
            if edges[slot] is not None:
                if not picks:
                    results[slot] = formula(grad)
                elif len(picks) == 1:
                    results[slot] = formula(grad, saved[picks[0]])
                else:
                    results[slot] = formula(grad, *[saved[pick] for pick in picks])
        return results

    def _release(self) -> None:
        if self._plan.saves_tensors:
            self._saved = None

    def _saved_tensors(self) -> list[Saved]:
        groups = (each if type(each) is SavedList else [each] for each in self._saved or ())
        return [item for group in groups for item in group if type(item) is Saved]


def output_specs(results: Sequence[Any]) -> list[Any]:
    return [
        (each._storage.backend, each._data.shape, each._dtype)
        if isinstance(each, TensorBase)
        else None
        for each in results
    ]


def zero_filled(grads: Gradients, specs: Sequence[Any]) -> Gradients:
    """Put zeros where an output took no part in the loss."""
    return [
        allocate(*spec).zero_() if grad is None and spec is not None else grad
        for grad, spec in zip(grads, specs, strict=True)
    ]


@cache
def _node_class(name: str) -> type[PrimitiveNode]:
    return type(name, (PrimitiveNode,), {"__slots__": (), "__module__": "tensorlab.autograd"})


@cache
def differentiable_positions(op: type[Primitive], count: int) -> list[int]:
    names = [name for name in op.annotated("Array") if name not in op.no_gradient + op.mutates]
    return op.positions(names, count)


def plan_for(op: type[Primitive], args: Sequence[Any]) -> tuple[Plan | None, list[Edge | None]]:
    """The inputs' edges, and the plan for them; no plan if none of them needs a gradient."""
    edges: list[Edge | None] = []
    key = count = len(args)  # Below the count, one bit for each input.
    for position in differentiable_positions(op, count):
        arg = args[position]
        edge = edge_of(arg) if isinstance(arg, TensorBase) and arg._tracked else None
        edges.append(edge)
        key += key + (edge is not None)
    try:
        return op.plans[key, count], edges
    except KeyError:
        needs = tuple(edge is not None for edge in edges)
        plan = Plan(op, count, needs) if any(needs) else None
        if len(op.plans) < 256:  # A variadic op could otherwise collect them without end.
            op.plans[key, count] = plan
        return plan, edges


def track(op: type[Primitive], args: Sequence[Any], results: Sequence[Tensor]) -> None:
    """Give the results a node, if an input needs a gradient. Grad mode must be on."""
    first = results[0]
    if first._dtype._kind < FLOATING and len(results) == 1:
        return
    plan, edges = plan_for(op, args)
    if plan is None:
        return
    node = object.__new__(plan.node_class)
    node._edges, node._sequence, node._plan = edges, next_sequence(), plan
    node._saved = [fetch(args, results) for fetch in plan.fetches]
    if plan.one_output:
        if first._dtype._kind >= FLOATING:
            attach(first, node)
    else:
        node._output_count = count = len(results) - len(op.extras)
        node._output_specs = output_specs(results[:count])
        for index in range(count):
            if results[index]._dtype._kind >= FLOATING:
                attach(results[index], node, index)
    if bus.active or modes.keeps_stacks:
        announce(node, results)

"""Builds the graph node of a primitive's call, saving only what its gradients mention."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any

from tensorlab._base.dtypes import FLOATING
from tensorlab._base.modes import modes
from tensorlab._core.graph import Edge, Gradients, Node, edge_of, record_node
from tensorlab._core.primitive import Primitive, parameter_names
from tensorlab._core.saved import SavedTensor, already_freed, save
from tensorlab._core.tensor_base import TensorBase, allocate, strides_of

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

Fetch = Callable[[Sequence[Any], Sequence[Any]], Any]  # From the arguments and the results.

_MAX_CACHED_ARGUMENTS = 16  # A variadic op could otherwise collect rules without end.

_DETAILS: dict[str, Callable[[Any], Any]] = {
    "shape": attrgetter("_data.shape"),
    "strides": strides_of,
    "dtype": attrgetter("_dtype"),
    "device": attrgetter("_storage.backend.device"),
}


class BackwardRule:
    """What to save and what to call, for one primitive and one choice of inputs with gradients."""

    def __init__(self, op: type[Primitive], count: int, needs: tuple[bool, ...]) -> None:
        self.op = op
        self.joint = getattr(op, "backward", None)
        self.names: list[str] = []
        self.calls: list[tuple[int, Callable[..., Any], list[int]]] = []
        if self.joint is not None:
            self.names = list(parameter_names(self.joint)[2:])
        else:
            for index, position in enumerate(differentiable_positions(op, count)):
                if needs[index]:
                    self._add_call(index, op.parameters[position])
        # What most formulas mention needs no function: an argument is given by its position, and
        # the first output by None.
        direct: dict[str, int | None] = dict.fromkeys((op.outputs or ())[:1])
        for position, name in enumerate(op.parameters[: len(op.parameters) - op.variadic]):
            direct[name] = position
        self.fetches: list[Any] = [
            direct[name] if name in direct else self._fetcher(name) for name in self.names
        ]
        self.saved_positions = op.positions(self.names, count)
        tensors = {*op.annotated("Array", "Index", "Mask"), *(op.outputs or ()), *op.extras}
        self.saves_tensors = not tensors.isdisjoint(self.names)
        self.one_output = op.outputs is not None and len(op.outputs) == 1

    def _add_call(self, index: int, parameter: str) -> None:
        formula = getattr(self.op, f"grad_{parameter}", None) or _missing(self.op, parameter)
        mentioned = parameter_names(formula)[1:]
        self.names += [name for name in mentioned if name not in self.names]
        self.calls.append((index, formula, [self.names.index(name) for name in mentioned]))

    def _fetcher(self, name: str) -> Fetch:
        op = self.op
        outputs = op.outputs or ()
        if name in outputs:
            index = outputs.index(name)
            return lambda args, results: save(results[index], index)
        if name in op.extras:
            index = op.extras.index(name) - len(op.extras)
            return lambda args, results: save(results[index])
        read: Callable[[Any], Any] = save
        if name not in op.parameters:
            name, _, detail = name.rpartition("_")
            read = _DETAILS[detail]
        at = op.parameters.index(name)
        if op.variadic and at == len(op.parameters) - 1:
            return lambda args, results: SavedList(
                [read(arg) if isinstance(arg, TensorBase) else arg for arg in args[at:]]
            )
        # A number or None has no shape, and gives None.
        return lambda args, results: read(args[at]) if isinstance(args[at], TensorBase) else None


class Programs:
    """The traced gradients of one kind of call under one rule; see `_backward/programs.py`."""

    __slots__ = ("numbers", "sightings", "traced")

    def __init__(self, numbers: Sequence[int] = ()) -> None:
        """`numbers` are where the rule saves arguments that differ between such calls."""
        self.numbers = itemgetter(*numbers) if numbers else None
        # These go by the incoming gradient's `TensorKey`, paired with the numbers if there are any.
        self.traced: dict[Any, Callable[..., Any] | None] = {}
        self.sightings: dict[Any, int] = {}


class GradientPrograms(dict[BackwardRule, Programs | None]):
    """Those of one kind of call."""

    def __init__(self, op: type[Primitive], tensors: Sequence[int]) -> None:
        self._op, self._tensors = op, tensors

    def __missing__(self, rule: BackwardRule) -> Programs | None:
        numbers = [
            index
            for index, fetch in enumerate(() if self._op.rule_reads_numbers else rule.fetches)
            if type(fetch) is int and fetch not in self._tensors
        ]
        self[rule] = Programs(numbers) if rule.one_output else None
        return self[rule]


class SavedList(list[Any]):
    """What was kept of a variadic parameter."""

    def unpacked(self, node: Node, with_history: bool) -> list[Any]:
        return [
            item.unpack(node, with_history) if type(item) is SavedTensor else item for item in self
        ]


def _missing(op: type[Primitive], parameter: str) -> Callable[..., Any]:
    def formula(grad: Tensor) -> Tensor:
        raise NotImplementedError(
            f"the derivative for '{op.name}' with respect to '{parameter}' is not implemented; "
            "detach() that input"
        )

    return formula


class PrimitiveNode(Node):
    __slots__ = ("_programs", "_rule", "_saved")
    __init__: Any = object.__init__  # Its makers set the fields, which saves a Python call.

    _rule: BackwardRule
    _saved: list[Any] | None
    _programs: Programs | None
    _output_specs: list[Any]  # With several outputs: what zeros for each would look like.

    def _run(self, grads: Gradients, edges: Sequence[Edge | None]) -> Sequence[Tensor | None]:
        # Loops, here and in `record_call`: before Python 3.12 each comprehension costs a call.
        rule, saved = self._rule, self._saved
        if saved is None:
            raise already_freed(self)
        if rule.saves_tensors:
            kept, saved, builds_graph = saved, [], modes.grad_enabled
            for each in kept:
                if type(each) is SavedTensor:
                    tensor = each.tensor
                    intact = tensor is not None and tensor._counter.version == each.version
                    each = (
                        tensor if intact and not builds_graph else each.unpack(self, builds_graph)
                    )
                elif type(each) is SavedList:
                    each = each.unpacked(self, builds_graph)
                saved.append(each)
        grad: Any = grads[0]
        if not rule.one_output:
            grad = zero_filled(grads, self._output_specs) if rule.op.zero_fills else grads
        if rule.joint is not None:
            return rule.joint(grad, [edge is not None for edge in edges], *saved)
        results: Gradients = [None] * len(edges)
        for index, formula, picks in rule.calls:
            if edges[index] is not None:
                if not picks:
                    results[index] = formula(grad)
                elif len(picks) == 1:
                    results[index] = formula(grad, saved[picks[0]])
                else:
                    results[index] = formula(grad, *map(saved.__getitem__, picks))
        return results

    def name(self) -> str:
        return self._rule.op.node_name

    def _shown(self) -> Node:
        # Users expect a class for each op; until then one class keeps Python's lookups quick.
        self.__class__ = _node_class(self.name())
        return self

    def _release(self) -> bool:
        if saves_tensors := self._rule.saves_tensors:
            self._saved = None
        return saves_tensors

    def _saved_tensors(self) -> list[SavedTensor]:
        found = []
        for each in self._saved or ():
            if type(each) is SavedTensor:
                found.append(each)
            elif type(each) is SavedList:
                found += [item for item in each if type(item) is SavedTensor]
        return found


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


def differentiable_positions(op: type[Primitive], count: int) -> list[int]:
    names = [name for name in op.annotated("Array") if name not in op.no_gradient + op.mutates]
    return op.positions(names, count)


def backward_rule_for(
    op: type[Primitive], args: Sequence[Any]
) -> tuple[BackwardRule | None, list[Edge | None]]:
    """The inputs' edges, and the rule for them; no rule if none of them needs a gradient."""
    try:
        positions, rules = op.backward_rules[len(args)]
    except KeyError:
        positions, rules = differentiable_positions(op, len(args)), {0: None}
        if len(args) <= _MAX_CACHED_ARGUMENTS:
            op.backward_rules[len(args)] = positions, rules
    edges: list[Edge | None] = []
    needs = 0  # One bit for each input.
    for position in positions:
        arg, edge = args[position], None
        if isinstance(arg, TensorBase) and arg._tracked:
            edge = arg._edge
            if edge is None or arg._view is not None:
                edge = edge_of(arg)
        edges.append(edge)
        needs += needs if edge is None else needs + 1
    if needs not in rules:
        rules[needs] = BackwardRule(op, len(args), tuple(map(bool, edges)))
    return rules[needs], edges


def record_call(
    op: type[Primitive],
    args: Sequence[Any],
    results: Sequence[Tensor],
    programs: GradientPrograms | None = None,
) -> None:
    """Give the results a node, if an input needs a gradient. Grad mode must be on."""
    first = results[0]
    inexact = first._dtype._kind >= FLOATING
    if not inexact and len(results) == 1:
        return
    rule, edges = backward_rule_for(op, args)
    if rule is None:
        return
    saved = []
    for fetch in rule.fetches:
        if type(fetch) is int:
            arg = args[fetch]
            saved.append(save(arg) if isinstance(arg, TensorBase) else arg)
        else:
            saved.append(save(first, 0) if fetch is None else fetch(args, results))
    node = PrimitiveNode()
    node._edges = edges
    node._rule = rule
    node._saved = saved
    node._programs = None if programs is None else programs[rule]
    node._hooks = None
    node._output_count = 1
    if not rule.one_output:
        outputs = results[: len(results) - len(op.extras)]
        node._output_specs = output_specs(outputs)
        record_node(node, results, [t if t._dtype._kind >= FLOATING else None for t in outputs])
    else:
        record_node(node, results, None if inexact else (None,))

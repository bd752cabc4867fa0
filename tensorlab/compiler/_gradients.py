"""The backward pass of a chain: its primitives' own gradient formulas, fused in their turn."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tensorlab._base.modes import modes
from tensorlab._core.dispatch import apply
from tensorlab._core.graph import Edge, Gradients, Node
from tensorlab._core.observer import slot
from tensorlab._core.primitive import parameter_names
from tensorlab._core.saved import SavedTensor, already_freed, save
from tensorlab._core.tensor_base import TensorBase
from tensorlab._core.tracking import differentiable_positions
from tensorlab.compiler._chain import Chain, FusedOp, Intermediate, Operand, Reduction
from tensorlab.compiler._replay import replayed

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

Reference = Operand | Intermediate


@functools.cache
def has_plain_gradient(op: Any, position: int) -> bool:
    """Whether this argument has a formula that needs only the op's arguments and result."""
    formula = getattr(op, f"grad_{op.parameters[position]}", None)
    return formula is not None and {*op.parameters, "result"} >= {*parameter_names(formula)[1:]}


@functools.lru_cache(maxsize=1024)
def _backward_order(
    chain: Chain, needs: tuple[bool, ...]
) -> list[tuple[Intermediate, Reference, Callable[..., Any], list[Any]]]:
    """From the result back: an op, one of its arguments, its formula, and what that reads."""
    wanted: set[Any] = {Operand(index) for index, needed in enumerate(needs) if needed}
    order = []
    for index, fused in enumerate(chain.ops):
        for at in () if fused.is_predicate else differentiable_positions(fused.op, len(fused.args)):
            if fused.args[at] in wanted:
                wanted.add(Intermediate(index))
                formula = getattr(fused.op, f"grad_{fused.op.parameters[at]}")
                reads = [_named(fused, index, name) for name in parameter_names(formula)[1:]]
                order.append((Intermediate(index), fused.args[at], formula, reads))
    reached: set[Reference] = {Intermediate(chain.results[0])}
    useful = []
    for edge in reversed(order):  # What only feeds a comparison gets no gradient.
        if edge[0] in reached:
            reached.add(edge[1])
            useful.append(edge)
    return useful


def _named(fused: FusedOp, index: int, name: str) -> Any:
    return Intermediate(index) if name == "result" else fused.args[fused.op.parameters.index(name)]


@functools.lru_cache(maxsize=1024)
def _uses(chain: Chain, needs: tuple[bool, ...]) -> tuple[frozenset[Any], frozenset[Any]]:
    """What gets a gradient, and everything that the formulas read or recompute."""
    order = _backward_order(chain, needs)
    read = {each for *_, reads in order for each in reads}
    for index in reversed(range(len(chain.ops))):
        if Intermediate(index) in read:
            read.update(chain.ops[index].args)
    return frozenset(edge[1] for edge in order), frozenset(read)


class FusedBackward(Node):
    """It keeps the chain's inputs, and recomputes what lies between them and the result."""

    __slots__ = ("_chain", "_fusing", "_kept", "_reduction")

    def __init__(
        self,
        chain: Chain,
        reduction: Reduction | None,
        operands: Sequence[Any],
        edges: Sequence[Edge | None],
        fusing: Callable[..., Any],
    ) -> None:
        reached, read = _uses(chain, tuple([edge is not None for edge in edges]))
        super().__init__([e if Operand(at) in reached else None for at, e in enumerate(edges)])
        self._chain, self._reduction, self._fusing = chain, reduction, fusing
        self._kept: list[Any] | None = [
            each
            if not isinstance(each, TensorBase)
            else save(each)
            if Operand(at) in read
            else None
            for at, each in enumerate(operands)
        ]

    def _run(self, grads: Gradients, edges: Sequence[Edge | None]) -> Sequence[Tensor | None]:
        if self._kept is None:
            raise already_freed(self)
        operands = [
            each.unpack(self, modes.grad_enabled) if type(each) is SavedTensor else each
            for each in self._kept
        ]
        grad: Any = grads[0]
        if (reduction := self._reduction) is not None:
            grad = grad.reshape(reduction.kept_shape).expand(reduction.shape)
        needs = tuple([edge is not None for edge in edges])
        compute = functools.partial(self._fusing, self._gradients, grad, operands, needs)
        # Under the lab, each fused op is listed with the line that is running now.
        if modes.grad_enabled or modes.interceptors or modes.streams or slot.observer:
            return compute()
        return replayed((self._chain, reduction, needs), [grad, *operands], compute)

    def _gradients(
        self, grad: Tensor, operands: Sequence[Any], needs: tuple[bool, ...]
    ) -> Gradients:
        chain, reduction = self._chain, self._reduction
        read = _uses(chain, needs)[1]
        values: dict[Any, Any] = {Operand(at): each for at, each in enumerate(operands)}

        def resolved(args: Sequence[Any]) -> Iterator[Any]:
            return (values[arg] if isinstance(arg, Reference) else arg for arg in args)

        for index, fused in enumerate(chain.ops):
            if Intermediate(index) in read:
                values[Intermediate(index)] = apply(fused.op, *resolved(fused.args))
        if reduction is not None and reduction.how == "mean":
            grad = grad / reduction.terms
        # Every gradient keeps the result's shape; the engine sums them back at the inputs.
        flowing: dict[Reference, Tensor] = {Intermediate(chain.results[0]): grad}
        for result, argument, formula, reads in _backward_order(chain, needs):
            share = formula(flowing[result], *resolved(reads))
            flowing[argument] = flowing[argument] + share if argument in flowing else share
        return [flowing.get(Operand(at)) for at in range(len(needs))]

    def _release(self) -> bool:
        if self._saved_tensors():
            self._kept = None
        return True

    def _saved_tensors(self) -> list[SavedTensor]:
        return [each for each in self._kept or () if type(each) is SavedTensor]

"""Traces a node's gradient formulas once, into a function that calls their kernels on arrays.

The formulas run on stand-ins that have no data, so one that reads a value cannot be traced. Each
op that they call is decided and run on the real tensors, and becomes a line of the function.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlab._backends.cpu import HOST, SMALL
from tensorlab._backward.input_buffers import conformed
from tensorlab._base.shapes import is_dense, memory_order
from tensorlab._core.array_calls import array_function, as_ufunc
from tensorlab._core.calls import Call
from tensorlab._core.codegen import FunctionBuilder
from tensorlab._core.dispatch import apply, is_constant
from tensorlab._core.interceptor import Interceptor
from tensorlab._core.saved import SavedTensor
from tensorlab._core.tensor_base import TensorBase
from tensorlab._core.tensor_key import TensorKey, key_of, stand_in
from tensorlab._core.tracking import PrimitiveNode, SavedList
from tensorlab._core.views import ViewPrimitive, axes_between

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

# Takes the incoming gradient and what the node saved. Returns, for each input that needs a
# gradient, its index, the array and its key; or None if a saved tensor has changed.
Program = Callable[[np.ndarray, list[Any]], Sequence[tuple[int, np.ndarray, TensorKey]] | None]


class _UntraceableError(Exception):
    """The formulas do more than call small kernels and views on the host."""


def trace(node: PrimitiveNode, grad: Tensor) -> Program | None:
    """The program for nodes like this one, and gradients like this one, if there can be one."""
    try:
        return _Tracer().program_of(node, grad)
    except Exception:  # A real error is raised again when the formulas run as they are.
        return None


class _Tracer(Interceptor):
    def __init__(self) -> None:
        self._source = FunctionBuilder("gradients", ("grad", "saved"), ndarray=np.ndarray)
        # By the `id` of a stand-in: its variable, the real tensor, and itself, to keep the id.
        self._known: dict[int, tuple[str, Tensor, Tensor]] = {}

    def program_of(self, node: PrimitiveNode, grad: Tensor) -> Program:
        twin = PrimitiveNode()
        twin._rule = node._rule
        twin._saved = [self._unpacked(*each) for each in enumerate(node._saved or ())]
        edges, grads = node._edges, [self._stand_in("grad", grad)]
        results = self.run(lambda: conformed(twin, edges, twin._run(list(grads), edges)))
        returned = []
        for index, edge in enumerate(edges):
            if edge is not None:
                name, real, _ = self._known[id(results[index])]
                if name != "grad" and 0 in real._data.strides:
                    raise _UntraceableError  # It cannot be copied with its strides.
                returned.append(f"({index}, {name}, {self._source.constant(key_of(real))}), ")
        self._source.add(f"return {''.join(returned)}")
        return self._source.build()

    def _unpacked(self, index: int, saved: Any) -> Any:
        if type(saved) is not SavedTensor:
            is_plain = type(saved) is not SavedList or SavedTensor not in map(type, saved)
            if not is_plain or (type(saved) is float and not saved):  # 0.0 and -0.0 are equal.
                raise _UntraceableError
            return saved
        if saved.tensor is None:
            raise _UntraceableError
        key = self._source.constant(key_of(saved.tensor))
        self._source.add(
            f"kept = saved[{index}]",
            "tensor = kept.tensor",
            "if tensor is None or tensor._counter.version != kept.version:",
            "    return None",
            f"if tensor._tensor_key is not {key}:",
            "    return None",
            f"s{index} = tensor._data",
        )
        return self._stand_in(f"s{index}", saved.tensor)

    def _stand_in(self, name: str, real: Tensor) -> Tensor:
        key = key_of(real)
        if key.backend is not HOST or not key.has_data or not key.size:
            raise _UntraceableError
        made = stand_in(key)
        self._known[id(made)] = name, real, made
        return made

    def apply(self, op: Any, *args: Any) -> Any:
        names, real = [], []
        for arg in args:
            is_tensor = isinstance(arg, TensorBase)
            if not is_tensor and not is_constant(arg):
                raise _UntraceableError
            names.append(self._known[id(arg)][0] if is_tensor else self._source.constant(arg))
            real.append(self._known[id(arg)][1] if is_tensor else arg)
        if issubclass(op, ViewPrimitive):
            made = apply(op, *real)
            value = self._view(names[0], real[0], made)
        elif op.execute is None and not op.mutates:
            call = Call(op, real, None)
            call.kept()
            if not call.keys or any(key.size >= SMALL for key in call.keys):
                raise _UntraceableError
            made = call.run(*real)
            call.drop_declined_kernel(real)
            value = self._kernel(call, names, real)
        else:
            raise _UntraceableError
        results = made if type(made) is tuple else (made,)
        targets = [f"v{len(self._known) + index}" for index in range(len(results))]
        self._source.add(f"{', '.join(targets)}{',' * (type(made) is tuple)} = {value}")
        stand_ins = tuple(map(self._stand_in, targets, results))
        return stand_ins if type(made) is tuple else stand_ins[0]

    def _kernel(self, call: Call, names: list[str], args: list[Any]) -> str:
        constant = self._source.constant
        if (found := as_ufunc(call, args)) is None:
            return f"{constant(array_function(call, args))}({', '.join(names)})"
        op: Any = call.op
        operands = []
        for each in found.operands:
            if type(each) is int and each in call.tensors:
                operands.append(names[each])
            else:  # NumPy takes an array of no dimensions sooner than a number.
                number = args[each] if type(each) is int else each
                operands.append(constant(np.array(op.as_scalar(number, call.specs[0].compute))))
        return f"{constant(found.function)}({', '.join(operands)})"

    def _view(self, name: str, source: Tensor, view: Tensor) -> str:
        before, after, constant = key_of(source), key_of(view), self._source.constant
        start = view._offset * after.dtype.itemsize - source._offset * before.dtype.itemsize
        if not start and (axes := axes_between(before, after)) is not None:
            return f"{name}.transpose({constant(axes)})"
        if not _is_dense(before):
            raise _UntraceableError
        shape, element, strides = map(constant, (after.shape, after.dtype._numpy, after.strides))
        memory = name if before.is_row_major else f"{name}.ravel('K')"
        return f"ndarray({shape}, {element}, {memory}, {constant(start)}, {strides})"

    def create(self, *args: Any) -> Any:
        raise _UntraceableError

    def apply_into(self, *args: Any) -> Any:
        raise _UntraceableError


def _is_dense(key: TensorKey) -> bool:
    order = memory_order(key.shape, key.strides) if len(key.shape) > 1 else None
    return 0 not in key.strides and is_dense(key.shape, key.strides, order, key.dtype.itemsize)

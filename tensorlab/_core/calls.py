"""One call of a primitive: checks devices, claims memory, runs the kernel, builds the node."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from math import inf, prod
from operator import is_
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlab._backends.array_module import Array
from tensorlab._backends.costs import MOVE, Work
from tensorlab._backends.cpu import HOST, SMALL
from tensorlab._backends.cuda_traffic import reads_of
from tensorlab._backends.interface import Backend
from tensorlab._backends.meta_array import MetaArray
from tensorlab._backends.waits import read_back, wait_for
from tensorlab._base.dtypes import float32, is_half
from tensorlab._base.modes import modes
from tensorlab._base.shapes import dense_strides
from tensorlab._core.graph import may_need_grad
from tensorlab._core.observer import Observer, slot
from tensorlab._core.operands import common_backend, simulation_ended
from tensorlab._core.primitive import Primitive, Spec
from tensorlab._core.tensor_base import (
    TensorBase,
    adopt,
    give_data,
    meta_tensor,
    out_of_host_memory,
)
from tensorlab._core.tensor_key import TensorKey, tensor_key
from tensorlab._core.tracking import GradientPrograms, record_call
from tensorlab._core.work import KnownWork, work_of

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

_MANY = 16  # Operands, above which a quick look for gradients comes first.
_NO_WORK = Work(MOVE, float32, 0, 0)  # Only a modelled clock needs to know the work.


class Call:
    """What the checks and the rule decide. It holds no tensor, and serves all calls like one."""

    keys: Sequence[TensorKey] = ()  # Of the results, once it is `kept`.
    programs: GradientPrograms | None = None
    work: KnownWork | None = None
    written: Sequence[int] = ()  # The positions of the tensors that it writes to.
    was_declined = False  # By the tuned kernel.
    _observer_tag: Any = None

    def __init__(self, op: type[Primitive], args: Sequence[Any], backend: Backend | None) -> None:
        self.op = op
        self.backend, self.tensors, self.host_scalars, self.has_data = locate(op, args, backend)
        ruled = checked_rule(op, args)
        self.is_single = type(ruled) is Spec
        self.specs: Sequence[Spec] = (ruled,) if self.is_single else ruled
        self.kernel = self.backend.kernel_for(op)
        if op.mutates:
            self.written = [at for at in op.written_positions(len(args)) if args[at] is not None]

    def kept(self) -> None:
        """Work out what only a call that repeats is worth."""
        backend, keys = self.backend, []
        for shape, element, order, _ in self.specs:
            if shape is None:
                return
            strides = dense_strides(shape, order, element.itemsize)
            keys.append(tensor_key(backend, element, shape, strides, self.has_data))
        self.keys, self.work = keys, {}
        if backend is HOST and self.has_data and keys and 0 < keys[0].size < SMALL:
            self.programs = GradientPrograms(self.op, self.tensors)

    def drop_declined_kernel(self, args: Sequence[Any]) -> None:
        """Asking again costs a large call little, and the answer may rest on its numbers."""
        sizes = [key.size for key in self.keys] + [args[at]._data.size for at in self.tensors]
        if self.was_declined and max(sizes, default=0) < SMALL:
            self.kernel = None

    def run(self, *args: Any) -> Any:
        """Returns a tensor, or a tuple if the rule is a list."""
        op, arrays, tracked = self.op, list(args), False
        if self.backend.retired:
            raise simulation_ended(op.name, self.backend)
        for position in self.tensors:
            tensor = args[position]
            arrays[position] = tensor._data
            if tensor._tracked:
                tracked = True
        for position in self.host_scalars:
            arrays[position] = arrays[position][()]
        results = self._produce(args, arrays)
        if op.mutates:
            count_writes([args[at] for at in self.written], op.name)
        if tracked and len(self.tensors) > _MANY:  # Views count as tracked, and are often joined.
            tracked = may_need_grad(map(args.__getitem__, self.tensors))
        if tracked and results and modes.grad_enabled:
            record_call(op, args, results, self.programs)
        return results[0] if self.is_single else tuple(results)

    def _produce(self, args: Sequence[Any], arrays: list[Any]) -> list[Tensor]:
        op, backend, specs, has_data = self.op, self.backend, self.specs, self.has_data
        results: list[Any] = [None] * len(specs)
        # Memory is claimed first, so that a result which cannot fit is never computed.
        claims = backend.is_gpu or not has_data or backend.data_limit != inf
        for index, (shape, element, order, _) in enumerate(specs):
            if shape is None:
                if not has_data:
                    raise _needs_data(op, args)
            elif claims or order or 1 in shape or 0 in shape:  # NumPy picks strides for those.
                results[index] = result = meta_tensor(backend, shape, element, order)
                has_data = has_data and result._data.nbytes <= backend.data_limit
        observer = slot.observer
        mark = backend.begin(observer is not None)
        if has_data:
            try:
                computed = backend.call(self.compute, arrays)
            except MemoryError:
                raise self.out_of_host_memory() from None
            for index, array in enumerate(computed):
                if results[index] is None:
                    results[index] = adopt(array, specs[index].dtype, backend)
                else:
                    give_data(results[index], array)
        if self.keys and has_data == self.has_data:
            for result, key in zip(results, self.keys, strict=True):
                result._tensor_key = key
        if observer or backend.is_gpu:
            finish(op, args, results, backend, mark, observer, self if self.keys else None)
        return results

    def out_of_host_memory(self) -> RuntimeError:
        sizes = (prod(spec.shape or ()) * spec.dtype.itemsize for spec in self.specs)
        return out_of_host_memory(sum(sizes))

    def compute(self, arrays: list[Any]) -> list[Array]:
        """The results as fresh contiguous arrays, their axes in memory order."""
        op, xp, specs, given = self.op, self.backend.xp, self.specs, arrays.copy()
        if specs and specs[0].compute is not None:
            arrays = op.prepare(xp, arrays, specs[0])
        returned = NotImplemented if self.kernel is None else self.kernel(*arrays)
        if returned is NotImplemented:
            returned = run_reference(op, self.backend, arrays)
            self.was_declined = True
        return self.conformed(returned, given)

    def conformed(self, returned: Any, given: list[Any]) -> list[Array]:
        """What a kernel returned, as `compute` promises. `given` are its operands."""
        op, backend, specs, xp = self.op, self.backend, self.specs, self.backend.xp
        if not isinstance(returned, (tuple, list)):
            returned = () if returned is None else (returned,)
        if len(returned) != len(specs):
            raise AssertionError(f"{op.name} made {len(returned)} results, not {len(specs)}")
        conformed: list[Array] = []
        for shape, element, order, compute in specs:
            array = returned[len(conformed)]
            if not isinstance(array, xp.ndarray):
                array = np.array(array) if backend is HOST else xp.full((), array)
            if shape is None:
                shape = array.shape
            elif order is not None:
                shape = tuple(map(shape.__getitem__, order))
                if compute is None:  # Pointwise ops already ran in memory order.
                    array = array.transpose(order)
            fits = array.shape == shape
            if not fits and compute is None:
                raise AssertionError(f"{op.name} made shape {array.shape}; its rule says {shape}")
            if not (fits and array.dtype == element._numpy and _fresh(xp, array, given)):
                values, array = array, backend.empty(shape, element._numpy)
                xp.assign(array, values)
            given.append(array)
            conformed.append(array)
        return conformed


def locate(
    op: type[Primitive], args: Sequence[Any], backend: Backend | None
) -> tuple[Backend, list[int], list[int], bool]:
    """The device; the positions of tensors, and of those to pass as scalars; if all have data."""
    tensors, host_scalars, has_data, mixed = [], [], True, False
    for position, arg in enumerate(args):
        if isinstance(arg, TensorBase):
            tensors.append(position)
            if type(arg._data) is MetaArray:
                has_data = False
            if backend is None:
                backend = arg._storage.backend
            elif arg._storage.backend is not backend:
                mixed = True
    if backend is None:
        given = ", ".join(type(arg).__name__ for arg in args)
        raise TypeError(f"{op.name}(): expected a Tensor among its arguments, got ({given})")
    if mixed:
        backend = common_backend(op.name, args, op.host_scalars)
        if has_data:
            host_scalars = [at for at in tensors if args[at]._storage.backend is not backend]
    if backend.retired:
        raise simulation_ended(op.name, backend)
    return backend, tensors, host_scalars, has_data


def checked_rule(op: type[Primitive], args: Sequence[Any]) -> Any:
    """`op.rule`, with a clear error if a tensor argument is no tensor."""
    try:
        return op.rule(*args)
    except AttributeError:
        required = op.required_tensors(len(args))
        for position in op.positions(op.annotated("Array", "Index", "Mask"), len(args)):
            absent = args[position] is None and position not in required
            if not isinstance(args[position], TensorBase) and not absent:
                kind = type(args[position]).__name__
                raise TypeError(f"{op.name}(): expected a Tensor, got {kind}") from None
        raise


def finish(
    op: type[Primitive],
    args: Sequence[Any],
    results: Sequence[Tensor],
    backend: Backend,
    mark: Any,
    observer: Observer | None,
    kept: Call | None = None,
) -> None:
    """Tell the device's clock and the observer that a kernel has been launched."""
    known = None if kept is None else kept.work
    work = work_of(op, args, results, known) if backend.simulated else _NO_WORK
    span = backend.end(mark, work, observer is not None)
    if observer:
        observer.kernel(op.name, backend, args, results, span, kept)
        if backend.launched:
            backend.launched(op.name, args, results, work)
    if op.syncs and backend.simulated:
        read_back(backend, op.name, reads_of(op.name))
    elif op.syncs and backend.is_gpu:
        wait_for(backend, op.name)


def count_write(tensor: Tensor, op: str) -> None:
    count_writes((tensor,), op)


def count_writes(tensors: Sequence[Tensor], op: str) -> None:
    for tensor in tensors:
        counter = tensor._counter
        if counter.version >= 0:
            counter.version += 1
    if observer := slot.observer:
        observer.written(op, tensors)


def _needs_data(op: type[Primitive], args: Sequence[Any]) -> NotImplementedError:
    error = NotImplementedError(
        f"the shape of {op.name}'s result depends on the data, and this tensor has only a shape"
    )
    if observer := slot.coarse:
        observer.failed(error, "needs-data", op.name, args)
    return error


def run_reference(op: type[Primitive], backend: Backend, arrays: list[Any]) -> Any:
    """`op.forward`, for a call that no tuned kernel takes."""
    if op.widens:
        written = op.written_positions(len(arrays)) if op.mutates else ()
        for position, array in enumerate(arrays):
            is_narrow = hasattr(array, "astype") and array.itemsize == 2 and is_half(array.dtype)
            if is_narrow and position not in written:
                arrays[position] = array.astype(np.float32)
    return op.forward(backend.xp, *arrays)


def _fresh(xp: Any, array: Array, others: list[Any]) -> bool:
    flags, owner = array.flags, array.base
    if not flags.c_contiguous or not getattr(flags, "writeable", True):
        return False
    if owner is None:
        return not any(map(is_, others, repeat(array)))
    for other in others:
        if isinstance(other, xp.ndarray) and (other is array or xp.may_share_memory(array, other)):
            return False
    return True

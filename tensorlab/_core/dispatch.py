"""The one dispatcher: checks devices, books memory, runs the kernel, builds the node, reports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlab._backends.array_module import Array
from tensorlab._backends.hollow import Hollow
from tensorlab._backends.interface import Backend, Work
from tensorlab._base.bus import bus
from tensorlab._base.dtypes import bfloat16, float16
from tensorlab._base.errors import OutOfMemoryError
from tensorlab._base.modes import modes
from tensorlab._core import reporting
from tensorlab._core.operands import settle_devices, simulation_ended
from tensorlab._core.primitive import Primitive, Spec
from tensorlab._core.tensor_base import (
    TensorBase,
    adopt,
    give_data,
    hollow,
    out_of_host_memory,
)
from tensorlab._core.tracking import track
from tensorlab._core.transfers import wait_for

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

_HALVES = (float16._numpy, bfloat16._numpy)


def apply(op: type[Primitive], *args: Any) -> Any:
    """Run a primitive where its tensors are. Returns a tensor, or a tuple if the rule is a list."""
    if modes.interceptors:
        return intercept(op, args)
    return dispatch(op, args)


def create(op: type[Primitive], backend: Backend, *args: Any) -> Any:
    """Run a primitive that needs to be told its device, because it has no tensor to follow."""
    return dispatch(op, args, backend)


def intercept(op: type[Primitive], args: tuple[Any, ...]) -> Any:
    """Offer a call to each interceptor in turn; each runs with only the outer ones in force."""
    stack = modes.interceptors
    try:
        for depth in reversed(range(len(stack))):
            modes.interceptors = stack[:depth]
            result = stack[depth](op, args)
            if result is not NotImplemented:
                return result
        return dispatch(op, args)
    finally:
        modes.interceptors = stack


def dispatch(op: type[Primitive], args: Sequence[Any], backend: Backend | None = None) -> Any:
    """`apply`, past the interceptors."""
    backend, arrays, tracked, has_data = gather(op, args, backend)
    ruled = rule_of(op, args)
    specs = [ruled] if type(ruled) is Spec else ruled
    try:
        results = _produce(op, args, backend, arrays, specs, has_data)
    except OutOfMemoryError as error:
        if bus.active:
            reporting.failed(error, "out-of-memory", op.name, args)
        raise
    if op.mutates:
        for position in op.written_positions(len(args)):
            if args[position] is not None:
                count_write(args[position], op.name)
    if tracked and results and modes.grad_enabled:
        track(op, args, results)
    return results[0] if type(ruled) is Spec else tuple(results)


def gather(
    op: type[Primitive], args: Sequence[Any], backend: Backend | None
) -> tuple[Backend, list[Any], bool, bool]:
    """The device, the arguments as arrays, whether any may need a gradient, and if all have data."""
    arrays, tracked, has_data, mixed = list(args), False, True, False
    for position, arg in enumerate(args):
        if isinstance(arg, TensorBase):
            arrays[position] = data = arg._data
            if type(data) is Hollow:
                has_data = False
            if arg._tracked:
                tracked = True
            if backend is None:
                backend = arg._storage.backend
            elif arg._storage.backend is not backend:
                mixed = True
    if backend is None:
        given = ", ".join(type(arg).__name__ for arg in args)
        raise TypeError(f"{op.name}(): expected a Tensor among its arguments, got ({given})")
    if mixed:
        backend = settle_devices(op.name, args, op.host_scalars)
        for position, arg in enumerate(args):
            if has_data and isinstance(arg, TensorBase) and arg._storage.backend is not backend:
                arrays[position] = arg._data[()]
    if backend.retired:
        raise simulation_ended(op.name, backend)
    return backend, arrays, tracked, has_data


def rule_of(op: type[Primitive], args: Sequence[Any]) -> Any:
    try:
        return op.rule(*args)
    except AttributeError:
        for position in op.positions(op.annotated("Array", "Index", "Mask"), len(args)):
            if not isinstance(args[position], TensorBase) and args[position] is not None:
                kind = type(args[position]).__name__
                raise TypeError(f"{op.name}(): expected a Tensor, got {kind}") from None
        raise


def _produce(
    op: type[Primitive],
    args: Sequence[Any],
    backend: Backend,
    arrays: list[Any],
    specs: Sequence[Spec],
    has_data: bool,
) -> list[Tensor]:
    # Memory is booked first, so that a result which cannot fit is never computed.
    results: list[Any] = []
    for spec in specs:
        if spec.shape is not None:
            results.append(hollow(backend, spec.shape, spec.dtype, spec.order))
            has_data = has_data and results[-1]._data.nbytes <= backend.data_limit
        elif has_data:
            results.append(None)
        else:
            raise _needs_data(op, args)
    watched = bus.active
    mark = backend.begin(watched)
    if has_data:
        try:
            computed = backend.call(_compute, op, backend, arrays, specs)
        except MemoryError:
            raise out_of_host_memory(
                sum(t._data.nbytes for t in results if t is not None)
            ) from None
        for index, array in enumerate(computed):
            if results[index] is None:
                results[index] = adopt(array, specs[index].dtype, backend)
            else:
                give_data(results[index], array)
    if watched or backend.is_gpu:
        finish(op, args, results, backend, specs[0].flops if specs else None, mark, watched)
    return results


def finish(
    op: type[Primitive],
    args: Sequence[Any],
    results: Sequence[Tensor],
    backend: Backend,
    flops: int | None,
    mark: Any,
    watched: bool,
) -> None:
    """Tell the device's clock and the listeners that a kernel has been launched."""
    touched = [each for each in (*args, *results) if isinstance(each, TensorBase)]
    if op.mutates:
        written = (args[position] for position in op.written_positions(len(args)))
        touched += [each for each in written if each is not None]
    nbytes = sum([min(each._data.nbytes, each._storage.nbytes) for each in touched])
    if flops is None:
        flops = max([each._data.size for each in touched])
    span = backend.end(mark, Work(flops, nbytes, touched[0]._dtype), watched)
    if watched:
        reporting.kernel(op.name, backend, args, results, span)
    if op.syncs and backend.is_gpu:
        wait_for(backend, op.name)


def count_write(tensor: Tensor, op: str) -> None:
    counter = tensor._counter
    if counter.version >= 0:
        counter.version += 1
    if bus.active:
        reporting.write(op, tensor)


def _needs_data(op: type[Primitive], args: Sequence[Any]) -> NotImplementedError:
    error = NotImplementedError(
        f"the shape of {op.name}'s result depends on the data, and this tensor has only a shape"
    )
    if bus.active:
        reporting.failed(error, "needs-data", op.name, args)
    return error


def run_kernel(op: type[Primitive], backend: Backend, arrays: list[Any]) -> Any:
    """The backend's tuned kernel if it takes the call, and otherwise the reference."""
    kernel = backend.kernel_for(op)
    if kernel is not None and (result := kernel(*arrays)) is not NotImplemented:
        return result
    if op.widens:
        written = op.written_positions(len(arrays)) if op.mutates else ()
        for position, array in enumerate(arrays):
            if hasattr(array, "astype") and array.dtype in _HALVES and position not in written:
                arrays[position] = array.astype(np.float32)
    return op.forward(backend.xp, *arrays)


def _compute(
    op: type[Primitive], backend: Backend, arrays: list[Any], specs: Sequence[Spec]
) -> list[Array]:
    """The results as fresh contiguous arrays, their axes in memory order."""
    xp = backend.xp
    inputs = [array for array in arrays if isinstance(array, xp.ndarray)]
    if specs and specs[0].compute is not None:
        arrays = op.prepare(xp, arrays, specs[0])
    returned = run_kernel(op, backend, arrays)
    if not isinstance(returned, (tuple, list)):
        returned = () if returned is None else (returned,)
    conformed = []
    for array, spec in zip(returned, specs, strict=True):
        if not isinstance(array, xp.ndarray):
            array = xp.full((), array)
        shape = array.shape if spec.shape is None else spec.shape
        if spec.order is not None:
            shape = tuple([shape[dim] for dim in spec.order])
            if spec.compute is None:  # Pointwise ops already ran in memory order.
                array = array.transpose(spec.order)
        if array.shape != shape and spec.compute is None:
            raise AssertionError(f"{op.name} made shape {array.shape}; its rule says {shape}")
        if (
            array.shape != shape
            or array.dtype != spec.dtype._numpy
            or not _fresh(xp, array, inputs)
        ):
            values, array = array, backend.empty(shape, spec.dtype._numpy)
            xp.assign(array, values)
        inputs.append(array)
        conformed.append(array)
    return conformed


def _fresh(xp: Any, array: Array, others: list[Array]) -> bool:
    flags = array.flags
    if not flags.c_contiguous or not getattr(flags, "writeable", True):
        return False
    if array.base is None:
        return all(array is not other for other in others)
    return not any(xp.may_share_memory(array, other) for other in others)

"""Any pointwise primitive, activations and their gradients included, in one launch.

`forward` is traced once for each set of dtypes and constants, so it may branch on those as it
likes. Each number that meets a symbol becomes a kernel argument, so new ones compile nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np

from tensorlab._backends.array_module import Array
from tensorlab._backends.cuda.emitter import c_type, expression, statements
from tensorlab._backends.cuda.kernels.launching import HALVES
from tensorlab._backends.formulas import Formula
from tensorlab._backends.tracing import FLOAT32, SYMBOLS, Symbol, Trace, Untraceable

_MOST_KINDS = 4096
_PLACEHOLDERS = "ABCDEFGHIJKLMNOPQRSTUVWXY"  # CuPy fills in each from its argument's dtype.


@functools.cache
def _compiled(name: str, formula: Formula, scalars: tuple[type, ...]) -> Any:
    """The kernel, or None if an instruction has no CUDA C."""
    try:
        body = [*statements(formula.instructions), f"result = {expression(formula.results[0][0])}"]
    except Untraceable:
        return None
    parameters = [f"{_PLACEHOLDERS[at]} x{at}" for at in range(len(formula.inputs))]
    parameters += [f"{np.dtype(kind).name} s{at}" for at, kind in enumerate(scalars)]
    return cupy.ElementwiseKernel(
        ", ".join(parameters), "Z result", "\n".join(body), f"tensorlab_{name}"
    )


class _Launch(NamedTuple):
    kernel: Any
    scalars: list[Any]
    element: np.dtype[Any]  # Of the result.


def _traced(op: Any, target: Array | None, args: Sequence[Any]) -> _Launch | None:
    trace, operands, narrow = Trace(lifts_numbers=True), list(args), None
    try:
        for at, arg in enumerate(args):
            if isinstance(arg, cupy.ndarray):
                c_type(arg.dtype)
                operands[at] = trace.input(arg.dtype)
            if op.widens and isinstance(arg, (cupy.ndarray, np.generic)) and arg.dtype in HALVES:
                operands[at], narrow = operands[at].astype(FLOAT32), arg.dtype
        result = op.forward(SYMBOLS, *operands)
        if type(result) is not Symbol:
            return None
        if narrow is not None and result.dtype == FLOAT32:
            result = result.astype(narrow)
        if target is not None:
            result = result.astype(target.dtype, copy=False)
    except (Untraceable, OverflowError):
        return None
    kernel = _compiled(op.__name__, Formula.of(trace, [result]), tuple(map(type, trace.scalars)))
    return None if kernel is None else _Launch(kernel, trace.scalars, result.dtype)


def _kind_of(args: Sequence[Any]) -> tuple[Any, ...] | None:
    """All that a trace depends on; None if a constant could change. Bits tell -0.0 from 0.0."""
    kind: list[Any] = []
    for arg in args:
        if isinstance(arg, cupy.ndarray):
            kind.append(arg.dtype.type)
        elif isinstance(arg, np.generic):
            kind.append((type(arg), arg.tobytes()))
        elif arg is None or isinstance(arg, (int, float, str)):
            kind.append((type(arg), repr(arg)))
        else:
            return None
    return tuple(kind)


_launches: dict[Any, _Launch | None] = {}


def _launch_for(op: Any, target: Array | None, args: Sequence[Any]) -> _Launch | None:
    if (kind := _kind_of(args)) is None:
        return _traced(op, target, args)
    key = op, None if target is None else target.dtype.type, kind
    try:
        return _launches[key]
    except KeyError:
        if len(_launches) >= _MOST_KINDS:
            _launches.clear()
    launch = _launches[key] = _traced(op, target, args)
    return launch


def run(op: Any, target: Array | None, *args: Any) -> Any:
    """Compute `op.forward` into `target`, or else into a new array."""
    if (launch := _launch_for(op, target, args)) is None:
        return NotImplemented
    arrays = [arg for arg in args if isinstance(arg, cupy.ndarray)]
    if target is None:
        shapes = {array.shape for array in arrays}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        target = cupy.ndarray(shape, launch.element)
    else:
        arrays = [array.copy() if _partly_overlaps(array, target) else array for array in arrays]
    return launch.kernel(*arrays, *launch.scalars, target)


def _partly_overlaps(array: Array, target: Array) -> bool:
    """Whether one thread's write to `target` might change what another reads from `array`."""
    if array is target or not cupy.may_share_memory(array, target):
        return False
    places = [(each.data.ptr, each.shape, each.strides, each.itemsize) for each in (array, target)]
    return places[0] != places[1]

"""Scatters with repeated indices, for every dtype.

CuPy's own cover few dtypes, have no product, and their extrema drop NaNs and round to float32.
"""

from __future__ import annotations

import functools
from typing import Any

import cupy
import numpy as np

from tensorlab._backends.array_module import Array

_FOLDS = {
    "add": "old + value",
    "multiply": "old * value",
    "maximum": "value > old || value != value ? value : old",
    "minimum": "value < old || value != value ? value : old",
}


@functools.cache
def _swapping(reduce: str, itemsize: int) -> Any:
    word = "unsigned int" if itemsize == 4 else "unsigned long long"
    return cupy.ElementwiseKernel(
        "int64 at, T value",
        "raw T target",
        f"""
        {word} *address = ({word} *)&target[at], seen = *address, expected, bits;
        do {{
          T old;
          memcpy(&old, &(expected = seen), sizeof old);
          T folded = {_FOLDS[reduce]};
          memcpy(&bits, &folded, sizeof bits);
          seen = atomicCAS(address, expected, bits);
        }} while (seen != expected);
        """,
        f"tensorlab_scatter_{reduce}",
    )


# No atomic is as wide as a complex128, so one thread does it all.
_multiply_in_turn = cupy.ElementwiseKernel(
    "raw int64 at, raw T values, int64 count",
    "raw T target",
    "for (long long k = 0; k < count; k++) target[at[k]] = target[at[k]] * values[k]",
    "tensorlab_scatter_multiply_in_turn",
)


def scatter(target: Array, index: Any, values: Any, reduce: str) -> None:
    if not target.size:
        return
    element = target.dtype
    if element.itemsize < 4:
        wide = target.astype(np.int32 if element.kind in "biu" else np.float32)
        scatter(wide, index, values, reduce)
        target[...] = wide
        return
    if isinstance(values, cupy.ndarray):
        values = values.astype(element, copy=False)
    else:
        values = cupy.full((), values, element)
    if reduce == "add" and element.kind == "c":
        cupy.add.at(target.real, index, values.real)
        cupy.add.at(target.imag, index, values.imag)
    elif reduce == "add":
        cupy.add.at(target, index, values)
    else:
        dense = cupy.ascontiguousarray(target).reshape(target.shape)
        at = cupy.arange(target.size).reshape(target.shape)[index]
        if element.itemsize <= 8:
            _swapping(reduce, element.itemsize)(at, values, dense)
        else:
            _multiply_in_turn(at, cupy.broadcast_to(values, at.shape), at.size, dense, size=1)
        if dense.data.ptr != target.data.ptr:
            target[...] = dense

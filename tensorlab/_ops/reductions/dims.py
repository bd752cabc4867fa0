"""What reductions share: reading `dim`, the shape that is left, and the way back for a gradient."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from tensorlab._backends.array_module import Array
from tensorlab._base import dtypes
from tensorlab._base.dtypes import FLOATING
from tensorlab._base.shapes import Shape, reduced_shape, wrap_dims
from tensorlab._core.operands import expect_tensor
from tensorlab._core.primitive import Spec
from tensorlab._core.writes import Function, with_out

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


Dims: TypeAlias = int | Sequence[int] | None


def reduction(function: Function, outlet: Callable[[Function], Function] = with_out) -> Function:
    """Let a function take `out=`, and NumPy's `axis=` and `keepdims=`."""
    accepting_out = outlet(function)

    @functools.wraps(function)
    def translating(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return function(*args)
        for theirs, ours in (("axis", "dim"), ("keepdims", "keepdim")):
            if theirs in kwargs and ours not in kwargs:
                kwargs[ours] = kwargs.pop(theirs)
        return accepting_out(*args, **kwargs)

    return cast("Function", translating)


def reduced_dims(input: Tensor, dim: Dims, op: str) -> Shape:
    """The dimensions to reduce, in order. None or an empty list means all of them."""
    expect_tensor(input, op)
    ndim = input.ndim
    dims = () if dim is None else wrap_dims(dim, ndim)
    return tuple(sorted(dims) if dims and ndim else range(ndim))


def reduced_spec(a: Tensor, dims: Shape, keepdim: bool, element: dtypes.dtype) -> Spec:
    return Spec(reduced_shape(a._data.shape, dims, keepdim), element)


def reduced_count(shape: Shape, dims: Shape) -> int:
    """How many elements go into each result."""
    return math.prod([shape[dim] for dim in dims])


def restored(reduced: Tensor, shape: Shape, dims: Shape) -> Tensor:
    """A result or its gradient, in a form that broadcasts against the input."""
    if reduced.ndim in (0, len(shape)):
        return reduced
    return reduced.reshape(reduced_shape(shape, dims, True))


def shared_among(ties: Tensor, grad: Tensor, dims: Shape) -> Tensor:
    """A result's gradient, in equal parts for the elements that reached it."""
    wide = restored(grad, ties.shape, dims).to(dtypes.accumulation_dtype(grad._dtype))
    return (wide / ties.sum(dims, True)).to(grad._dtype) * ties  # The count may not fit float16.


def refuse_empty(op: str, shape: Shape, dims: Shape) -> None:
    """For a reduction that has no value to give for no elements."""
    for dim in dims:
        if not shape[dim]:
            raise IndexError(
                f"{op}(): Expected reduction dim {dim} to have non-zero size, "
                f"got shape {list(shape)}"
            )


def require_inexact(op: str, element: dtypes.dtype) -> None:
    if element._kind < FLOATING:
        raise RuntimeError(
            f"{op}(): Input dtype must be either a floating point or complex dtype. "
            f"Got: {element._legacy_name}. Convert it with .float()."
        )


def accumulated(input: Tensor, dtype: dtypes.dtype | None) -> tuple[Tensor, dtypes.dtype]:
    """The input and the result's dtype, for a sum or a product: integers widen to int64."""
    if dtype is None:
        return input, input._dtype if input._dtype._kind >= FLOATING else dtypes.int64
    dtype = dtypes.as_dtype(dtype)
    return (input if dtype is dtypes.accumulation_dtype(input._dtype) else input.to(dtype)), dtype


def accumulator(element: dtypes.dtype) -> np.dtype[Any]:
    return dtypes.accumulation_dtype(element)._numpy


def steady_sum(terms: Array, dims: Shape, keepdim: bool) -> Array:
    """Sum in a kernel. NumPy adds pairwise only along memory, and float32 drifts across it."""
    drifts = (
        type(terms) is np.ndarray
        and terms.size > 1024
        and reduced_count(terms.shape, dims) > 1024
        and not (terms.flags.c_contiguous and dims == tuple(range(dims[0], terms.ndim)))
    )
    return terms.sum(
        dims, np.result_type(terms.dtype, np.float64) if drifts else None, None, keepdim
    )

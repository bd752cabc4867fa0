"""Largest and smallest elements, and where they are."""

from __future__ import annotations

import builtins
import operator
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorlab._backends import costs
from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._backends.kernels import Kernels, cpu
from tensorlab._base import dtypes
from tensorlab._base.shapes import Shape, reduced_shape
from tensorlab._core.dispatch import apply
from tensorlab._core.operands import expect_tensor
from tensorlab._core.primitive import Primitive, Spec
from tensorlab._core.tensor_base import TensorBase
from tensorlab._core.writes import Function
from tensorlab._ops.pointwise.forms import with_exact_out
from tensorlab._ops.pointwise.selection import maximum, minimum
from tensorlab._ops.reductions.dims import (
    Dims,
    reduced_dims,
    reduced_spec,
    reduction,
    refuse_empty,
    restored,
    shared_among,
)
from tensorlab._ops.results import PAIRS

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

_COPIED = 1 << 22  # Elements of a view that are searched at one time.


class MinMax(NamedTuple):
    min: Tensor
    max: Tensor


def _selection(function: Function) -> Function:
    return reduction(function, with_exact_out)


def require_order(op: str, a: Tensor) -> None:
    if a._dtype.is_complex:
        raise RuntimeError(f"{op}(): does not support complex input, which has no order")


class Amax(Primitive):
    kernels = Kernels(cpu.reductions.reduce_max)
    cost = costs.REDUCTION

    @classmethod
    def rule(cls, a: Tensor, dims: Shape, keepdim: bool) -> Spec:
        require_order(cls.name, a)
        refuse_empty(cls.name, a._data.shape, dims)
        return reduced_spec(a, dims, keepdim, a._dtype)

    @staticmethod
    def forward(xp: ArrayModule, a: Array, dims: Shape, keepdim: bool) -> Array:
        return a.max(dims, keepdims=keepdim)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor, result: Tensor, dims: Shape) -> Tensor:
        # No element equals a result of NaN, so as in PyTorch all its gradients are 0 / 0.
        return shared_among(a == restored(result, a.shape, dims), grad, dims)


class Amin(Amax):
    kernels = Kernels(cpu.reductions.reduce_min)

    @staticmethod
    def forward(xp: ArrayModule, a: Array, dims: Shape, keepdim: bool) -> Array:
        return a.min(dims, keepdims=keepdim)


class Max(Amax):
    node_name = "MaxBackward1"

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor, result: Tensor, dims: Shape) -> Tensor:
        return shared_among((a == restored(result, a.shape, dims)) | a.isnan(), grad, dims)


class Min(Amin):
    node_name = "MinBackward1"
    grad_a = staticmethod(Max.grad_a)


def _positions(xp: ArrayModule, method: str, a: Array, dims: Shape) -> Array:
    """NumPy copies a view first, and that of `unfold` can be far larger than its memory."""
    if len(dims) != 1:
        return getattr(a, method)()
    others = [(size, axis) for axis, size in enumerate(a.shape) if axis not in dims and size > 1]
    if a.size <= _COPIED or a.flags.c_contiguous or not others:
        return getattr(a, method)(dims[0])
    size, axis = builtins.max(others)
    parts = xp.array_split(a, builtins.min(size, -(-a.size // _COPIED)), axis)
    return xp.concatenate([getattr(part, method)(dims[0], keepdims=True) for part in parts], axis)


class Argmax(Primitive):
    cost = costs.REDUCTION

    @classmethod
    def rule(cls, a: Tensor, dims: Shape, keepdim: bool) -> Spec:
        require_order(cls.name, a)
        refuse_empty(cls.name, a._data.shape, dims)
        return reduced_spec(a, dims, keepdim, dtypes.int64)

    @staticmethod
    def forward(xp: ArrayModule, a: Array, dims: Shape, keepdim: bool) -> Array:
        return _positions(xp, "argmax", a, dims).reshape(reduced_shape(a.shape, dims, keepdim))


class Argmin(Argmax):
    @staticmethod
    def forward(xp: ArrayModule, a: Array, dims: Shape, keepdim: bool) -> Array:
        return _positions(xp, "argmin", a, dims).reshape(reduced_shape(a.shape, dims, keepdim))


class MaxDim(Primitive):
    name = "max"
    node_name = "MaxBackward0"
    outputs = ("values",)
    extras = ("indices",)
    kernels = Kernels(cpu.reductions.max_with_index)
    cost = costs.REDUCTION

    @classmethod
    def rule(cls, a: Tensor, dims: Shape, keepdim: bool) -> list[Spec]:
        require_order(cls.name, a)
        refuse_empty(cls.name, a._data.shape, dims)
        return [reduced_spec(a, dims, keepdim, each) for each in (a._dtype, dtypes.int64)]

    @staticmethod
    def forward(xp: ArrayModule, a: Array, dims: Shape, keepdim: bool) -> tuple[Array, Array]:
        return Amax.forward(xp, a, dims, keepdim), Argmax.forward(xp, a, dims, keepdim)

    @staticmethod
    def grad_a(grad: Tensor, indices: Tensor, a_shape: Shape, dims: Shape) -> Tensor:
        if not dims:
            return grad
        kept = reduced_shape(a_shape, dims, True)
        return grad.new_zeros(a_shape).scatter_(dims[0], indices.view(kept), grad.reshape(kept))


class MinDim(MaxDim):
    name = "min"
    node_name = "MinBackward0"
    kernels = Kernels(cpu.reductions.min_with_index)

    @staticmethod
    def forward(xp: ArrayModule, a: Array, dims: Shape, keepdim: bool) -> tuple[Array, Array]:
        return Amin.forward(xp, a, dims, keepdim), Argmin.forward(xp, a, dims, keepdim)


def _extreme(op: type[Amax], input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    dims = reduced_dims(input, dim, op.name)
    if not input._data.size and (dim is None or dim in ((), [])):
        raise RuntimeError(
            f"{op.name}(): Expected reduction dim to be specified for input.numel() == 0. "
            "Specify the reduction dim with the 'dim' argument."
        )
    return apply(op, input, dims, keepdim)


def _along(op: type[Primitive], input: Tensor, dim: int | None, keepdim: bool) -> Any:
    dims = reduced_dims(input, None if dim is None else operator.index(dim), op.name)
    return apply(op, input, dims, keepdim)


@_selection
def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The largest value along some dimensions. Ties share the gradient."""
    return _extreme(Amax, input, dim, keepdim)


@_selection
def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The smallest value along some dimensions. Ties share the gradient."""
    return _extreme(Amin, input, dim, keepdim)


@_selection
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinMax:
    """The smallest and the largest value."""
    return MinMax(amin(input, dim, keepdim), amax(input, dim, keepdim))


@_selection
def max(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
) -> Any:
    """The largest element; along `dim`, values and indices; of two tensors, `maximum`."""
    if other is not None or isinstance(dim, TensorBase):
        return maximum(input, dim if other is None else other)
    if dim is None:
        return _extreme(Max, input, None, keepdim)
    return PAIRS["max"](*_along(MaxDim, input, dim, keepdim))


@_selection
def min(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
) -> Any:
    """The smallest element; along `dim`, values and indices; of two tensors, `minimum`."""
    if other is not None or isinstance(dim, TensorBase):
        return minimum(input, dim if other is None else other)
    if dim is None:
        return _extreme(Min, input, None, keepdim)
    return PAIRS["min"](*_along(MinDim, input, dim, keepdim))


def _position(op: type[Argmax], input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    expect_tensor(input, op.name)
    if input._dtype is dtypes.bool_:
        raise RuntimeError(f"{op.name}(): does not support bool input; convert it with .int()")
    return _along(op, input, dim, keepdim)


@_selection
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest element along `dim`, or in the flattened tensor."""
    return _position(Argmax, input, dim, keepdim)


@_selection
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest element along `dim`, or in the flattened tensor."""
    return _position(Argmin, input, dim, keepdim)

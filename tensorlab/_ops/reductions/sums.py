"""Sums, means and products."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from tensorlab._backends import costs
from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._backends.kernels import Kernels, cpu, cuda
from tensorlab._base import dtypes
from tensorlab._base.shapes import Shape, reduced_shape
from tensorlab._core.composites import cast_whole
from tensorlab._core.dispatch import apply
from tensorlab._core.operands import expect_tensor
from tensorlab._core.primitive import Primitive, Spec
from tensorlab._ops.pointwise.forms import conjugate
from tensorlab._ops.reductions.dims import (
    Dims,
    accumulated,
    accumulator,
    reduced_count,
    reduced_dims,
    reduced_spec,
    reduction,
    require_inexact,
    restored,
    steady_sum,
)

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


class Sum(Primitive):
    rule = staticmethod(reduced_spec)
    kernels = Kernels(cpu.reductions.reduce_sum, cuda.sums.reduce_sum)
    cost = costs.REDUCTION

    @staticmethod
    def forward(
        xp: ArrayModule, a: Array, dims: Shape, keepdim: bool, element: dtypes.dtype
    ) -> Array:
        if element._kind >= dtypes.FLOATING:
            return steady_sum(a, dims, keepdim)
        return a.sum(dims, accumulator(element), None, keepdim)

    @staticmethod
    def grad_a(grad: Tensor, a_shape: Shape, dims: Shape) -> Tensor:
        return restored(grad, a_shape, dims).expand(a_shape)


class SumDims(Sum):
    name = "sum"
    node_name = "SumBackward1"


@reduction
def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """Add up the elements along some dimensions, or all of them."""
    dims = reduced_dims(input, dim, "sum")
    input, dtype = accumulated(input, dtype)
    return apply(Sum if dim is None else SumDims, input, dims, keepdim, dtype)


class Mean(Primitive):
    rule = staticmethod(reduced_spec)
    kernels = Kernels(cpu.reductions.reduce_mean, cuda.sums.reduce_mean)
    cost = costs.REDUCTION

    @staticmethod
    def forward(
        xp: ArrayModule, a: Array, dims: Shape, keepdim: bool, element: dtypes.dtype
    ) -> Array:
        return steady_sum(a, dims, keepdim) / reduced_count(a.shape, dims)

    @staticmethod
    def grad_a(grad: Tensor, a_shape: Shape, dims: Shape) -> Tensor:
        return restored(grad, a_shape, dims).expand(a_shape) / reduced_count(a_shape, dims)


class MeanDims(Mean):
    name = "mean"
    node_name = "MeanBackward1"


@reduction
def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The average along some dimensions, or all of them."""
    dims = reduced_dims(input, dim, "mean")
    require_inexact("mean", input._dtype if dtype is None else dtypes.as_dtype(dtype))
    input, dtype = accumulated(input, dtype)
    return apply(Mean if dim is None else MeanDims, input, dims, keepdim, dtype)


@reduction
@cast_whole
def nansum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`sum`, passing over NaN."""
    expect_tensor(input, "nansum")
    return sum(input.masked_fill(input.isnan(), 0), dim, keepdim, dtype=dtype)


@reduction
def nanmean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`mean`, passing over NaN."""
    expect_tensor(input, "nanmean")
    for element in (input._dtype, dtype or input._dtype):
        require_inexact("nanmean", dtypes.as_dtype(element))
    element = dtype or input._dtype
    total = nansum(input, dim, keepdim, dtype=dtypes.accumulation_dtype(element))
    return (total / sum(~input.isnan(), dim, keepdim)).to(element)


class Prod(Primitive):
    rule = staticmethod(reduced_spec)
    kernels = Kernels(cpu.reductions.reduce_prod)
    cost = costs.REDUCTION

    @staticmethod
    def forward(
        xp: ArrayModule, a: Array, dims: Shape, keepdim: bool, element: dtypes.dtype
    ) -> Array:
        return a.prod(dims, accumulator(element), None, keepdim)

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor, dims: Shape) -> Tensor:
        if len(dims) == 1:
            others = product_of_others(a, dims[0])
        else:
            others = product_of_others(a.reshape(a.numel()), 0).view(a.shape)
        return restored(grad, a.shape, dims) * conjugate(others)


def product_of_others(a: Tensor, dim: int) -> Tensor:
    """Each element's cofactor in a product. It divides by nothing, so zeros are no special case."""
    if a.shape[dim] == 0:
        return a

    def before(values: Tensor) -> Tensor:
        rest = values.narrow(dim, 0, values.shape[dim] - 1).cumprod(dim)
        return values.new_ones(values.shape).slice_scatter(rest, dim, 1)

    return before(a) * before(a.flip(dim)).flip(dim)


@reduction
def prod(
    input: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """Multiply the elements along one dimension, or all of them."""
    dims = reduced_dims(input, None if dim is None else operator.index(dim), "prod")
    input, dtype = accumulated(input, dtype)
    return apply(Prod, input, dims, keepdim, dtype)


class Logsumexp(Primitive):
    kernels = Kernels(cpu.reductions.logsumexp)
    cost = costs.REDUCTION

    @staticmethod
    def rule(a: Tensor, dims: Shape, keepdim: bool) -> Spec:
        return reduced_spec(a, dims, keepdim, a._dtype)

    @staticmethod
    def forward(xp: ArrayModule, a: Array, dims: Shape, keepdim: bool) -> Array:
        peak = 0
        if a.size:
            peak = a.real.max(dims, keepdims=True)
            peak = xp.where(xp.isinf(peak), 0, peak)
        total = xp.log(steady_sum(xp.exp(a - peak), dims, True)) + peak
        return total.reshape(reduced_shape(a.shape, dims, keepdim))

    @staticmethod
    def grad_a(grad: Tensor, a: Tensor, result: Tensor, dims: Shape) -> Tensor:
        return restored(grad, a.shape, dims) * conjugate(
            (a - restored(result, a.shape, dims)).exp()
        )


@reduction
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """Return `log(sum(exp(input)))`, without overflow."""
    dims = reduced_dims(input, dim, "logsumexp")
    return apply(Logsumexp, input.to(dtypes.floating_dtype(input._dtype)), dims, keepdim)

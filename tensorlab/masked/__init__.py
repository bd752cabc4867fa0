"""Reductions and normalisations that pass over the elements where `mask` is false."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, TypeAlias

from tensorlab._base import dtypes
from tensorlab._base.dtypes import FLOATING
from tensorlab._base.shapes import wrap_dims
from tensorlab._core.operands import expect_tensor
from tensorlab._ops.reductions.dims import Dims
from tensorlab._ops.reductions.norms import vector_norm

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


__all__ = [
    "amax",
    "amin",
    "argmax",
    "argmin",
    "cumprod",
    "cumsum",
    "log_softmax",
    "logaddexp",
    "logsumexp",
    "mean",
    "median",
    "norm",
    "normalize",
    "prod",
    "softmax",
    "softmin",
    "std",
    "sum",
    "var",
]

_DType: TypeAlias = dtypes.dtype | None
_Mask: TypeAlias = "Tensor | None"


def _kept(input: Tensor, mask: _Mask) -> Tensor:
    expect_tensor(input, "masked")
    if mask is None:
        return input.new_ones((), dtype=dtypes.bool_).expand(input.shape)
    expect_tensor(mask, "masked", "mask")
    return mask.bool().expand(input.shape)


def _filled(input: Tensor, mask: _Mask, neutral: float, dtype: _DType = None) -> Tensor:
    """Put a value that has no effect wherever the mask is false. An infinity means the limit."""
    kept = _kept(input, mask)
    if math.isinf(neutral) and input.dtype._kind < FLOATING:
        if input.dtype is dtypes.bool_:
            neutral = neutral > 0
        else:
            neutral = (
                dtypes.iinfo(input.dtype).max if neutral > 0 else dtypes.iinfo(input.dtype).min
            )
    return input.masked_fill(~kept, neutral).to(dtype or input.dtype)


def sum(
    input: Tensor,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: _DType = None,
    mask: _Mask = None,
) -> Tensor:
    """The sum of the kept elements."""
    return _filled(input, mask, 0).sum(dim, keepdim, dtype=dtype)


def prod(
    input: Tensor,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: _DType = None,
    mask: _Mask = None,
) -> Tensor:
    """The product of the kept elements."""
    result = _filled(input, mask, 1)
    dims = wrap_dims(range(input.ndim) if dim in (None, (), []) else dim, input.ndim)
    for each in sorted(dims or (0,), reverse=True):
        result = result.prod(each, keepdim, dtype=dtype)
    return result


def cumsum(input: Tensor, dim: int, *, dtype: _DType = None, mask: _Mask = None) -> Tensor:
    """The running sum of the kept elements."""
    return _filled(input, mask, 0).cumsum(dim, dtype=dtype or input.dtype)


def cumprod(input: Tensor, dim: int, *, dtype: _DType = None, mask: _Mask = None) -> Tensor:
    """The running product of the kept elements."""
    return _filled(input, mask, 1).cumprod(dim, dtype=dtype or input.dtype)


def amax(
    input: Tensor,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: _DType = None,
    mask: _Mask = None,
) -> Tensor:
    """The largest kept element."""
    return _filled(input, mask, -math.inf).amax(dim, keepdim).to(dtype or input.dtype)


def amin(
    input: Tensor,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: _DType = None,
    mask: _Mask = None,
) -> Tensor:
    """The smallest kept element."""
    return _filled(input, mask, math.inf).amin(dim, keepdim).to(dtype or input.dtype)


def argmax(
    input: Tensor,
    dim: int | None = None,
    *,
    keepdim: bool = False,
    dtype: _DType = None,
    mask: _Mask = None,
) -> Tensor:
    """The index of the largest kept element, in the input's dtype as in PyTorch."""
    return _filled(input, mask, -math.inf).argmax(dim, keepdim).to(dtype or input.dtype)


def argmin(
    input: Tensor,
    dim: int | None = None,
    *,
    keepdim: bool = False,
    dtype: _DType = None,
    mask: _Mask = None,
) -> Tensor:
    """The index of the smallest kept element, in the input's dtype as in PyTorch."""
    return _filled(input, mask, math.inf).argmin(dim, keepdim).to(dtype or input.dtype)


def mean(
    input: Tensor,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: _DType = None,
    mask: _Mask = None,
) -> Tensor:
    """The average of the kept elements."""
    total = sum(input, dim, keepdim=keepdim, dtype=dtype, mask=mask)
    return total / _kept(input, mask).sum(dim, keepdim)


def median(
    input: Tensor, dim: int = -1, *, keepdim: bool = False, dtype: _DType = None, mask: _Mask = None
) -> Tensor:
    """The lower median of the kept elements."""
    kept, dim = _kept(input, mask), operator.index(dim)
    if input.is_floating_point():
        return _filled(input, kept, math.nan, dtype).nanmedian(dim, keepdim).values
    if not kept.any(dim).all():
        raise ValueError("masked.median of integers needs an element kept in every slice")
    return median(input.double(), dim, keepdim=keepdim, mask=kept).to(dtype or input.dtype)


def logsumexp(
    input: Tensor,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: _DType = None,
    mask: _Mask = None,
) -> Tensor:
    """`logsumexp` of the kept elements."""
    return _filled(input, mask, -math.inf).logsumexp(dim, keepdim).to(dtype or input.dtype)


def logaddexp(
    input: Tensor,
    other: Tensor,
    *,
    dtype: _DType = None,
    input_mask: _Mask = None,
    other_mask: _Mask = None,
) -> Tensor:
    """`logaddexp`, with each element that is not kept adding nothing."""
    total = _filled(input, input_mask, -math.inf).logaddexp(_filled(other, other_mask, -math.inf))
    return total.to(dtype or input.dtype)


def norm(
    input: Tensor,
    ord: float = 2.0,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: _DType = None,
    mask: _Mask = None,
) -> Tensor:
    """The vector norm of the kept elements."""
    return vector_norm(
        _filled(input, mask, math.inf if ord < 0 else 0), ord, dim, keepdim, dtype=dtype
    )


def normalize(
    input: Tensor,
    ord: float,
    dim: int,
    *,
    eps: float = 1e-12,
    dtype: _DType = None,
    mask: _Mask = None,
) -> Tensor:
    """Divide the kept elements by their norm; the others become zero."""
    size = norm(input, ord, dim, keepdim=True, dtype=dtype, mask=mask)
    return _filled(input, mask, 0) / size.clamp(min=eps)


def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: _DType = None,
    mask: _Mask = None,
) -> Tensor:
    """The variance of the kept elements."""
    if unbiased is not None and correction is not None:
        raise TypeError("masked.var() takes either unbiased or correction, not both")
    correction = (unbiased is None or unbiased) if correction is None else correction
    kept = _kept(input, mask)
    element = dtypes.floating_dtype(dtype or input.dtype)
    values = input.to(element)
    deviations = _filled(values - mean(values, dim, keepdim=True, mask=kept), kept, 0)
    squares = (deviations * deviations.conj()).real.sum(dim, keepdim)
    return (squares / (kept.sum(dim, keepdim) - float(correction)).clamp(min=0)).to(element)


def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: _DType = None,
    mask: _Mask = None,
) -> Tensor:
    """The standard deviation of the kept elements."""
    return var(
        input, dim, unbiased, correction=correction, keepdim=keepdim, dtype=dtype, mask=mask
    ).sqrt()


def softmax(input: Tensor, dim: int, *, dtype: _DType = None, mask: _Mask = None) -> Tensor:
    """`softmax` among the kept elements."""
    return _filled(input, mask, -math.inf, dtype).softmax(dim)


def log_softmax(input: Tensor, dim: int, *, dtype: _DType = None, mask: _Mask = None) -> Tensor:
    """`log_softmax` among the kept elements."""
    return _filled(input, mask, -math.inf, dtype).log_softmax(dim)


def softmin(input: Tensor, dim: int, *, dtype: _DType = None, mask: _Mask = None) -> Tensor:
    """`softmax` of the negated kept elements."""
    return softmax(-input, dim, dtype=dtype, mask=mask)

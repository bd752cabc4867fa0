"""The frequencies that a transform's results stand for, and their order."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorlab._base import dtypes
from tensorlab._base.dtypes import FLOATING
from tensorlab._base.shapes import as_ints
from tensorlab._core.operands import expect_tensor
from tensorlab._core.writes import with_out
from tensorlab._ops.creation import arange
from tensorlab._ops.reductions.dims import Dims

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


def _bins(count: int, dtype: dtypes.dtype | None, options: dict[str, Any]) -> Tensor:
    element = dtypes.get_default_dtype() if dtype is None else dtypes.as_dtype(dtype)
    if element._kind < FLOATING or count < 0:
        raise RuntimeError(
            f"frequencies need n >= 0 and a floating or complex dtype, got {element}"
        )
    return arange(count, dtype=element.to_real(), **options).to(element)


@with_out
def fftfreq(
    n: int,
    d: float = 1.0,
    *,
    dtype: dtypes.dtype | None = None,
    requires_grad: bool = False,
    **options: Any,
) -> Tensor:
    """The frequencies of `fft` for `n` samples, `d` apart."""
    signed = (_bins(n, dtype, options) - n // 2).roll(-(n // 2))
    return (signed / (n * d)).requires_grad_(requires_grad)


@with_out
def rfftfreq(
    n: int,
    d: float = 1.0,
    *,
    dtype: dtypes.dtype | None = None,
    requires_grad: bool = False,
    **options: Any,
) -> Tensor:
    """The frequencies of `rfft` for `n` samples, `d` apart."""
    return (_bins(n // 2 + 1, dtype, options) / (n * d)).requires_grad_(requires_grad)


def _shifted(op: str, input: Tensor, dim: Dims, direction: int) -> Tensor:
    expect_tensor(input, op)
    dims = range(input.ndim) if dim is None else as_ints(dim, "dim")
    if not dims:
        return input.clone()
    return input.roll([direction * (input.size(dim) // 2) for dim in dims], list(dims))


def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Put the frequencies in ascending order, with zero in the middle."""
    return _shifted("fftshift", input, dim, 1)


def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Undo `fftshift`."""
    return _shifted("ifftshift", input, dim, -1)

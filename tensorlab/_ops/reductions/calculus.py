"""Finite differences and the trapezoid rule."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorlab._base import dtypes
from tensorlab._base.shapes import wrap_dim, wrap_dims
from tensorlab._core.operands import expect_tensor
from tensorlab._core.tensor_base import TensorBase
from tensorlab._ops.pointwise.forms import constant
from tensorlab._ops.reductions.dims import (
    Dims,
    reduction,
)
from tensorlab._ops.shape import cat

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


def _ends(values: Tensor, dim: int, gap: int = 1) -> tuple[Tensor, Tensor]:
    """Every element that has one `gap` places after it, and those."""
    count = max(values.shape[dim] - gap, 0)
    return values.narrow(dim, 0, count), values.narrow(dim, values.shape[dim] - count, count)


@reduction
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """The differences between neighbours along a dimension, taken `n` times."""
    expect_tensor(input, "diff")
    if not input.ndim or n < 0:
        raise RuntimeError(
            f"diff needs at least one dimension and n >= 0, got {input.ndim} and {n}"
        )
    dim = wrap_dim(dim, input.ndim)
    if n == 0:
        return input.clone()
    if prepend is not None or append is not None:
        input = cat([each for each in (prepend, input, append) if each is not None], dim)
    for _ in range(min(n, input.shape[dim] or 1)):
        before, after = _ends(input, dim)
        input = after ^ before if input.dtype is dtypes.bool_ else after - before
    return input


def _trapezoids(
    op: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int
) -> tuple[Tensor, int]:
    """The area of each, and the dimension that they lie along."""
    expect_tensor(y, op, "y")
    if x is not None and dx is not None:
        raise TypeError(f"{op}() takes either x or dx, not both")
    if not y.ndim or dtypes.bool_ in (y.dtype, getattr(x, "dtype", None)):
        raise RuntimeError(
            f"{op} needs numbers in at least one dimension, got {list(y.shape)} of {y.dtype}"
        )
    dim = wrap_dim(dim, y.ndim) - y.ndim
    before, after = _ends(y, dim)
    if x is None:
        return (before + after) * (constant(1 if dx is None else dx, op) / 2), dim
    expect_tensor(x, op, "x")
    if x.ndim == 1:
        if len(x) != y.shape[dim]:
            raise RuntimeError(
                f"{op}: There must be one `x` value for each sample point, "
                f"got {len(x)} for {y.shape[dim]}"
            )
        x = x.reshape(len(x), *[1] * (-dim - 1))
    x = x.reshape((1,) * (y.ndim - x.ndim) + tuple(x.shape))
    return (before + after) * diff(x, 1, dim) / 2, dim


@reduction
def trapezoid(
    y: Tensor, x: Tensor | None = None, dim: int = -1, *, dx: float | None = None
) -> Tensor:
    """Integrate along a dimension, with samples at `x` or `dx` apart."""
    areas, dim = _trapezoids("trapezoid", y, x, dx, dim)
    return areas.sum(dim)


@reduction
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, dim: int = -1, *, dx: float | None = None
) -> Tensor:
    """The running integral of `trapezoid`."""
    areas, dim = _trapezoids("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(dim)


trapz = trapezoid


def _slopes(values: Tensor, spacing: Any, dim: int, edge_order: int) -> Tensor:
    size = values.shape[dim]
    if size <= edge_order:
        raise RuntimeError(
            f"gradient expected each dimension size to be at least edge_order+1, got {size}"
        )
    if not isinstance(spacing, TensorBase) or not spacing.ndim:
        steps = values.new_ones(size - 1) * spacing
    elif spacing.shape == (size,):
        steps = spacing.diff()
    else:
        raise RuntimeError(f"gradient expected {size} coordinates, got shape {list(spacing.shape)}")
    steps = steps.reshape(size - 1, *[1] * (values.ndim - dim - 1))
    chords = diff(values, 1, dim) / steps
    # The parabola through three neighbours has this half second derivative.
    left, right = _ends(steps, 0)
    bends = diff(chords, 1, dim) / (left + right)
    first, last = chords.narrow(dim, 0, 1), chords.narrow(dim, -1, 1)
    if edge_order == 2:
        first = first - bends.narrow(dim, 0, 1) * steps[0]
        last = last + bends.narrow(dim, -1, 1) * steps[-1]
    return cat([first, _ends(chords, dim)[0] + bends * left, last], dim)


def gradient(
    input: Tensor, *, spacing: Any = None, dim: Dims = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """Estimate the slope along each dimension. `spacing` gives steps, or coordinates as tensors."""
    expect_tensor(input, "gradient")
    if input.dtype is dtypes.uint8 or edge_order not in (1, 2):
        raise RuntimeError(
            "gradient needs a signed dtype and edge_order 1 or 2, "
            f"got {input.dtype} and {edge_order}"
        )
    dims = range(input.ndim) if dim is None else wrap_dims(dim, input.ndim)
    if not isinstance(spacing, (tuple, list)):
        spacing = [1 if spacing is None else spacing] * len(dims)
    if len(spacing) != len(dims):
        raise RuntimeError(
            f"gradient expected a spacing for each of {len(dims)} dimensions, got {len(spacing)}"
        )
    values = input.to(dtypes.floating_dtype(input.dtype))
    return tuple(
        _slopes(values, step, dim, edge_order) for step, dim in zip(spacing, dims, strict=True)
    )

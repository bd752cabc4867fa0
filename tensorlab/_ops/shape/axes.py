"""Views that reorder, add or drop dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensorlab._base.shapes import Shape, as_ints, inverse_order, wrap_dims
from tensorlab._core.tensor_base import Geometry
from tensorlab._core.views import ViewPrimitive, apply_view

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


class Permute(ViewPrimitive):
    @staticmethod
    def geometry(a: Geometry, dims: Shape) -> Geometry:
        if len(dims) != len(a.shape):
            raise RuntimeError(f"permute: {list(dims)} must name each dimension of {list(a.shape)}")
        shape, strides = tuple([a.shape[d] for d in dims]), tuple([a.strides[d] for d in dims])
        return Geometry(shape, strides, a.offset, a.dtype)

    @staticmethod
    def grad_a(grad: Tensor, dims: Shape) -> Tensor:
        return permute(grad, inverse_order(dims))


def permute(input: Tensor, *sizes: int | Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """A view whose dimensions are the input's, in the given order."""
    return apply_view(Permute, input, wrap_dims(as_ints(sizes or dims, "dims"), input.ndim))

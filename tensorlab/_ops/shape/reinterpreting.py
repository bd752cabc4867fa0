"""The view that reads the same bytes as another dtype."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorlab._base.dtypes import dtype
from tensorlab._base.shapes import is_column
from tensorlab._core.dispatch import apply
from tensorlab._core.observer import slot
from tensorlab._core.primitive import Primitive
from tensorlab._core.tensor_base import Geometry, alias_as, geometry_of

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


def _retyped(a: Geometry, element: dtype) -> Geometry:
    """The last dimension grows or shrinks by the ratio of the two element sizes."""
    old, new = a.dtype.itemsize, element.itemsize
    if old == new:
        return a._replace(dtype=element)
    if not a.shape or a.strides[-1] != 1:
        raise RuntimeError(
            f"view: to view {a.dtype} as {element}, the tensor must have a last dimension with "
            f"stride 1, got shape {list(a.shape)} and strides {list(a.strides)}"
        )
    counts = (a.shape[-1], a.offset, *a.strides[:-1])
    if any(count * old % new for count in counts):
        raise RuntimeError(
            f"view: to view {a.dtype} as {element}, the last size ({a.shape[-1]}), the offset "
            f"({a.offset}) and the other strides {list(a.strides[:-1])} must be divisible by "
            f"{new // old}"
        )
    last, offset, *strides = (count * old // new for count in counts)
    return Geometry((*a.shape[:-1], last), (*strides, 1), offset, element)


class ViewDtype(Primitive):
    """Not a `ViewPrimitive`, since its result does not follow the history of its base."""

    @staticmethod
    def execute(a: Tensor, element: dtype) -> Tensor:
        result = alias_as(a, _retyped(geometry_of(a), element))
        if is_column(result._data.shape) and (observer := slot.observer):
            observer.column_viewed("view", a, result)
        return result


def view_dtype(input: Tensor, element: dtype) -> Tensor:
    """The same bytes as another dtype. No gradient passes through."""
    return apply(ViewDtype, input, element)

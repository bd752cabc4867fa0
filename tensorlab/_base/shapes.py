"""Shapes, dimensions and strides. Strides count elements unless they are called `byte_strides`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias, overload

Shape: TypeAlias = tuple[int, ...]
# The dimensions from the outermost in memory to the innermost; None is (0, 1, 2, ...).
Order: TypeAlias = tuple[int, ...] | None

MAX_DIMS = 64  # NumPy's limit, and that of PyTorch's reductions.


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __module__ = "tensorlab"
    __slots__ = ()

    def numel(self) -> int:
        """How many elements a tensor of this shape has."""
        return math.prod(self)

    @overload
    def __getitem__(self, key: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> Size: ...
    def __getitem__(self, key: Any) -> Any:
        found = tuple.__getitem__(self, key)
        return Size(found) if type(key) is slice else found

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __mul__(self, times: SupportsIndex) -> Size:
        return Size(tuple.__mul__(self, times))

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


def as_ints(given: Any, what: str = "size") -> Shape:
    """Read integers given as `3`, `(2, 3)` or the `*args` of `f(2, 3)` or `f((2, 3))`."""
    if not isinstance(given, (tuple, list)):
        given = (given,)
    elif len(given) == 1 and isinstance(given[0], (tuple, list)):
        given = given[0]
    try:
        return tuple(map(operator.index, given))
    except TypeError:
        raise TypeError(f"argument '{what}' must be a tuple of ints, got {given!r}") from None


def check_shape(shape: Shape) -> Shape:
    """Refuse a shape that no tensor can have."""
    if len(shape) > MAX_DIMS:
        raise RuntimeError(f"a tensor may have at most {MAX_DIMS} dimensions, got {len(shape)}")
    if min(shape, default=0) < 0:
        raise RuntimeError(f"Trying to create tensor with negative dimension: {list(shape)}")
    if math.prod(shape) >> 63:
        raise RuntimeError(f"Storage size calculation overflowed with sizes={list(shape)}")
    return shape


def wrap_dim(dim: SupportsIndex, ndim: int) -> int:
    """Count a dimension from the front. A 0-d tensor accepts 0 and -1, as a 1-d one does."""
    index, count = operator.index(dim), ndim or 1
    if not -count <= index < count:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-count}, {count - 1}], "
            f"but got {index})"
        )
    return index % count


def wrap_dims(dims: SupportsIndex | Iterable[SupportsIndex], ndim: int) -> Shape:
    """`wrap_dim` for one or several, none of which may repeat."""
    listed = dims if isinstance(dims, (tuple, list, range)) else as_ints(dims, "dim")
    wrapped = tuple([wrap_dim(dim, ndim) for dim in listed])
    if len(set(wrapped)) != len(wrapped):
        raise RuntimeError(f"a dim appears multiple times in the list of dims {list(listed)}")
    return wrapped


def broadcast(a: Shape, b: Shape) -> Shape:
    """The shape that two shapes stretch to."""
    if a == b or not b:
        return a
    ndim = max(len(a), len(b))
    padded = [(1,) * (ndim - len(shape)) + tuple(shape) for shape in (a, b)]
    for dim in reversed(range(ndim)):
        m, n = padded[0][dim], padded[1][dim]
        if m != n and m != 1 and n != 1:
            raise RuntimeError(
                f"The size of tensor a ({m}) must match the size of tensor b ({n}) at "
                f"non-singleton dimension {dim}: shapes {list(a)} and {list(b)} do not broadcast"
            )
    return tuple([n if m == 1 else m for m, n in zip(*padded, strict=True)])


def dense_strides(shape: Sequence[int], order: Order = None, unit: int = 1) -> Shape:
    """The strides that leave no gaps; `unit` is the size of one element."""
    strides = [0] * len(shape)
    for dim in reversed(order or range(len(shape))):
        strides[dim] = unit
        unit *= shape[dim] or 1
    return tuple(strides)


@functools.lru_cache(1024)
def reduced_shape(shape: Shape, dims: Shape, keepdim: bool) -> Shape:
    if keepdim:
        return tuple([1 if dim in dims else size for dim, size in enumerate(shape)])
    return tuple([size for dim, size in enumerate(shape) if dim not in dims])


def is_column(shape: Sequence[int]) -> bool:
    """Whether it has several dimensions, the last of length one."""
    return len(shape) > 1 and shape[-1] == 1


def is_dense(shape: Shape, strides: Shape, order: Order = None, unit: int = 1) -> bool:
    """Whether the elements lie side by side in this order. Sizes of one have no say."""
    for dim in reversed(order or range(len(shape))):
        if shape[dim] != 1:
            if strides[dim] != unit:
                return 0 in shape
            unit *= shape[dim]
    return True


def memory_order(shape: Shape, strides: Shape) -> Order:
    """Sort the dimensions by stride. Those that never step through memory keep their place."""
    stepping = [dim for dim, size in enumerate(shape) if size > 1 and strides[dim]]
    ranked = sorted(stepping, key=strides.__getitem__, reverse=True)
    if ranked == stepping:
        return None
    order = list(range(len(shape)))
    for place, dim in zip(stepping, ranked, strict=True):
        order[place] = dim
    return tuple(order)


@functools.lru_cache(maxsize=1024)
def elementwise_order(shape: Shape, *operands: tuple[Shape, Shape]) -> Order:
    """The layout that PyTorch gives an elementwise result, from each operand's shape and strides.

    Of two dimensions, the first operand that is broadcast along neither says which is the outer.
    That is no total order, so the result depends on the sort: an insertion sort from the inside.
    """
    aligned = []
    for sizes, strides in operands:
        added = len(shape) - len(sizes)
        kept = (stride * (sizes[at] == shape[added + at]) for at, stride in enumerate(strides))
        aligned.append((0,) * added + tuple(kept))

    def is_outside(dim: int, other: int) -> bool | None:
        for strides in aligned:
            if strides[dim] and strides[other]:
                if strides[dim] != strides[other]:
                    return strides[dim] > strides[other]
                if shape[dim] > shape[other]:
                    return True
        return None

    order = list(range(len(shape)))
    for moving in reversed(range(len(shape) - 1)):
        for place in range(moving + 1, len(shape)):
            outside = is_outside(order[place], order[moving])
            if outside:
                order[place], order[moving], moving = order[moving], order[place], place
            elif outside is not None:
                break
    return None if order == sorted(order) else tuple(order)


def inverse_order(order: Sequence[int]) -> Shape:
    """The permutation that undoes this one."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def extent(shape: Shape, strides: Shape) -> int:
    """How many elements of a storage lie between a view's first and last, both included."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))

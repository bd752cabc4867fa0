"""Views that reorder, add or drop dimensions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorlab._base.shapes import Shape, as_ints, check_shape, inverse_order, wrap_dim, wrap_dims
from tensorlab._core.tensor_base import Geometry
from tensorlab._core.views import ViewPrimitive, apply_view, become_view
from tensorlab._ops.arguments import Ints, spread_tensors, tensor_op

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


def _picked(a: Geometry, dims: Any) -> Geometry:
    shape, strides = a.shape, a.strides
    return Geometry(
        tuple([shape[d] for d in dims]), tuple([strides[d] for d in dims]), a.offset, a.dtype
    )


class Alias(ViewPrimitive):
    @staticmethod
    def geometry(a: Geometry) -> Geometry:
        return a

    @staticmethod
    def grad_a(grad: Tensor) -> Tensor:
        return grad


class Permute(ViewPrimitive):
    @staticmethod
    def geometry(a: Geometry, dims: Shape) -> Geometry:
        if len(dims) != len(a.shape):
            raise RuntimeError(f"permute: {list(dims)} must name each dimension of {list(a.shape)}")
        return _picked(a, dims)

    @staticmethod
    def grad_a(grad: Tensor, dims: Shape) -> Tensor:
        return apply_view(Permute, grad, inverse_order(dims))


@tensor_op
def permute(input: Tensor, *sizes: Ints, dims: Ints = ()) -> Tensor:
    """A view whose dimensions are the input's, in the given order."""
    return apply_view(Permute, input, wrap_dims(as_ints(sizes or dims, "dims"), input._data.ndim))


class Transpose(ViewPrimitive):
    @staticmethod
    def geometry(a: Geometry, dim0: int, dim1: int) -> Geometry:
        if dim0 == dim1:
            return a
        shape, strides = list(a.shape), list(a.strides)
        shape[dim0], shape[dim1] = shape[dim1], shape[dim0]
        strides[dim0], strides[dim1] = strides[dim1], strides[dim0]
        return Geometry(tuple(shape), tuple(strides), a.offset, a.dtype)

    @staticmethod
    def grad_a(grad: Tensor, dim0: int, dim1: int) -> Tensor:
        return apply_view(Transpose, grad, dim0, dim1)


@tensor_op
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped."""
    ndim = input._data.ndim
    return apply_view(Transpose, input, wrap_dim(dim0, ndim), wrap_dim(dim1, ndim))


def transpose_(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two of this tensor's own dimensions."""
    return become_view(input, lambda former: transpose(former, dim0, dim1))


def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose`, by NumPy's name."""
    return transpose(input, axis0, axis1)


def swapaxes_(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose_`, by NumPy's name."""
    return transpose_(input, axis0, axis1)


class T(ViewPrimitive):
    @staticmethod
    def geometry(a: Geometry) -> Geometry:
        if len(a.shape) > 2:
            raise RuntimeError(
                f"t() expects a tensor with <= 2 dimensions, got shape {list(a.shape)}. Use .mT."
            )
        return Geometry(a.shape[::-1], a.strides[::-1], a.offset, a.dtype)

    @staticmethod
    def grad_a(grad: Tensor) -> Tensor:
        return apply_view(T, grad)


def t(input: Tensor) -> Tensor:
    """The transpose of a matrix, as a view. Fewer dimensions stay as they are."""
    return apply_view(T, input)


def t_(input: Tensor) -> Tensor:
    """Transpose this matrix itself."""
    return become_view(input, t)


def reversed_dims(input: Tensor) -> Tensor:
    """A view with the dimensions in reverse order."""
    return apply_view(Permute, input, tuple(range(input._data.ndim - 1, -1, -1)))


def matrix_transpose(input: Tensor) -> Tensor:
    """A view with the last two dimensions swapped."""
    ndim = input._data.ndim
    if ndim == 1:
        raise RuntimeError(
            "mT, mH and adjoint are only supported on matrices or batches of matrices, got shape "
            f"{list(input._data.shape)}"
        )
    return apply_view(Transpose, input, max(ndim - 2, 0), max(ndim - 1, 0))


@tensor_op
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of the last two dimensions."""
    swapped = matrix_transpose(input)
    return swapped.conj() if input._dtype.is_complex else swapped


def hermitian(input: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if input._data.ndim not in (0, 2):
        raise RuntimeError(
            f"tensor.H is only supported on matrices, got shape {list(input._data.shape)}. "
            "For batches of matrices use .mH."
        )
    return adjoint(input)


@tensor_op
def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """A view with some dimensions moved to new places, and the others in their old order."""
    ndim, sources, places = input._data.ndim, as_ints(source), as_ints(destination)
    if len(sources) != len(places):
        raise RuntimeError(
            f"movedim: source {list(sources)} and destination {list(places)} should contain the "
            "same number of dims"
        )
    sources, places = wrap_dims(sources, ndim), wrap_dims(places, ndim)
    moved = dict(zip(places, sources, strict=True))
    others = (dim for dim in range(ndim) if dim not in sources)
    order = [moved[place] if place in moved else next(others) for place in range(ndim)]
    return apply_view(Permute, input, tuple(order))


class Squeeze(ViewPrimitive):
    @staticmethod
    def geometry(a: Geometry, dims: Shape) -> Geometry:
        return _picked(a, [d for d, size in enumerate(a.shape) if size != 1 or d not in dims])

    @staticmethod
    def grad_a(grad: Tensor, a_shape: Shape) -> Tensor:
        return grad.view(a_shape)


class SqueezeDim(Squeeze):
    name = "squeeze"
    node_name = "SqueezeBackward1"


class SqueezeDims(Squeeze):
    name = "squeeze"
    node_name = "SqueezeBackward2"


@tensor_op
def squeeze(input: Tensor, dim: Ints | None = None, *more: int) -> Tensor:
    """A view without the dimensions of size one: all of them, or only those named."""
    ndim = input._data.ndim
    if dim is None:
        return apply_view(Squeeze, input, range(ndim))
    if more or isinstance(dim, (tuple, list)):
        return apply_view(SqueezeDims, input, wrap_dims(as_ints((dim, *more), "dim"), ndim))
    return apply_view(SqueezeDim, input, wrap_dims(dim, ndim))


@tensor_op
def squeeze_(input: Tensor, dim: Ints | None = None, *more: int) -> Tensor:
    """Drop dimensions of size one from this tensor itself."""
    return become_view(input, lambda former: squeeze(former, dim, *more))


class Unsqueeze(ViewPrimitive):
    @staticmethod
    def geometry(a: Geometry, dim: int) -> Geometry:
        shape, strides = a.shape, a.strides
        stride = shape[dim] * strides[dim] if dim < len(shape) else 1
        return Geometry(
            check_shape((*shape[:dim], 1, *shape[dim:])),
            (*strides[:dim], stride, *strides[dim:]),
            a.offset,
            a.dtype,
        )

    @staticmethod
    def grad_a(grad: Tensor, dim: int) -> Tensor:
        return apply_view(SqueezeDim, grad, (dim,))


@tensor_op
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size one."""
    return apply_view(Unsqueeze, input, wrap_dim(dim, input._data.ndim + 1))


@tensor_op
def unsqueeze_(input: Tensor, dim: int) -> Tensor:
    """Add a dimension of size one to this tensor itself."""
    return become_view(input, lambda former: unsqueeze(former, dim))


def _at_least(op: str, given: tuple[Any, ...], new_dims: Shape) -> Any:
    """`new_dims[n]` is where a tensor of n dimensions gets its next one."""
    results = []
    for tensor in spread_tensors(given, op):
        for dim in new_dims[tensor._data.ndim :]:
            tensor = unsqueeze(tensor, dim)
        results.append(tensor)
    alone = len(given) == 1 and not isinstance(given[0], (tuple, list))
    return results[0] if alone else tuple(results)


def atleast_1d(*tensors: Any) -> Any:
    """Each tensor with one dimension or more."""
    return _at_least("atleast_1d", tensors, (0,))


def atleast_2d(*tensors: Any) -> Any:
    """Each tensor with two dimensions or more; a vector becomes a row."""
    return _at_least("atleast_2d", tensors, (0, 0))


def atleast_3d(*tensors: Any) -> Any:
    """Each tensor with three dimensions or more; a matrix gains a last one."""
    return _at_least("atleast_3d", tensors, (0, 0, 2))

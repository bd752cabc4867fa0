"""Argument handling that the data-moving ops share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from tensorlab._base.shapes import Shape, as_ints, check_shape
from tensorlab._core.operands import expect_tensor
from tensorlab._core.tensor_base import TensorBase

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Ints: TypeAlias = int | Sequence[int]

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def _rename_keywords(op: str, kwargs: dict[str, Any]) -> None:
    for theirs, ours in _NUMPY_KEYWORDS.items():
        if theirs in kwargs:
            if ours in kwargs:
                raise TypeError(f"{op}() got both '{ours}' and its other name '{theirs}'")
            kwargs[ours] = kwargs.pop(theirs)


def tensor_op(function: Function) -> Function:
    """Check that the first argument is a tensor, and accept `axis=` and `keepdims=`."""
    name = function.__name__

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            _rename_keywords(name, kwargs)
        if args and not isinstance(args[0], TensorBase):
            expect_tensor(args[0], name)
        return function(*args, **kwargs)

    return cast("Function", checked)


def list_op(function: Function) -> Function:
    """`tensor_op`, where the first argument is a sequence of one tensor or more."""
    name = function.__name__

    @functools.wraps(function)
    def checked(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            _rename_keywords(name, kwargs)
        if not tensor_list(tensors, name):
            error = ValueError if function.__name__ == "cat" else RuntimeError
            raise error(f"{name} expects a non-empty list of Tensors")
        return function(tensors, *args, **kwargs)

    return cast("Function", checked)


def tensor_list(given: Any, op: str) -> Sequence[Tensor]:
    if not isinstance(given, (tuple, list)):
        raise TypeError(
            f"{op}(): argument 'tensors' must be tuple of Tensors, not {type(given).__name__}"
        )
    for position, each in enumerate(given):
        if not isinstance(each, TensorBase):
            raise TypeError(
                f"{op}(): expected Tensor as element {position}, but got {type(each).__name__}"
            )
    return given


def spread_tensors(given: Sequence[Any], op: str) -> Sequence[Tensor]:
    """Read the `*args` of `f(a, b)` or `f([a, b])`."""
    packed = len(given) == 1 and isinstance(given[0], (tuple, list))
    return tensor_list(given[0] if packed else given, op)


def checked_strides(op: str, size: Ints, stride: Ints) -> tuple[Shape, Shape]:
    shape, strides = check_shape(as_ints(size)), as_ints(stride, "stride")
    if len(shape) != len(strides) or min(strides, default=0) < 0:
        raise RuntimeError(
            f"{op}: mismatch in length of strides and shape, or a negative stride: size "
            f"{list(shape)}, stride {list(strides)}"
        )
    return shape, strides


def along(dim: int, item: Any) -> tuple[Any, ...]:
    """The key that applies `item` to one dimension of an array."""
    return (slice(None),) * dim + (item,)


def replaced(values: tuple[int, ...], dim: int, *new: int) -> tuple[int, ...]:
    """Sizes or strides with the entry at `dim` replaced by any number of others."""
    return values[:dim] + new + values[dim + 1 :]

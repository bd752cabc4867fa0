"""The methods of `Tensor` that come from `_ops/shape`."""

from tensorlab._ops.shape import axes


class ShapeMethods:
    __slots__ = ()

    permute = axes.permute

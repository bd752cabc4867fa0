"""The methods of `Tensor` that come from `_ops/linalg`."""


class LinalgMethods:
    __slots__ = ()

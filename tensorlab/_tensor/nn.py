"""The methods of `Tensor` that come from `_ops/nn`."""


class NnMethods:
    __slots__ = ()

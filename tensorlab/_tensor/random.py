"""The methods of `Tensor` that come from `_ops/random`."""


class RandomMethods:
    __slots__ = ()

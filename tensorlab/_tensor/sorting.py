"""The methods of `Tensor` that come from `_ops/sorting`."""


class SortingMethods:
    __slots__ = ()

"""The methods of `Tensor` that come from `_ops/reductions`."""


class ReductionMethods:
    __slots__ = ()

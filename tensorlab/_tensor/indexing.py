"""The methods of `Tensor` that come from `_ops/indexing`."""


class IndexingMethods:
    __slots__ = ()

"""The methods of `Tensor` that come from `_ops/creation`."""


class CreationMethods:
    __slots__ = ()

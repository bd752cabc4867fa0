"""The methods of `Tensor` that come from `_ops/creation`."""

from tensorlab._ops.creation import filled


class CreationMethods:
    __slots__ = ()

    new_empty = filled.new_empty
    new_empty_strided = filled.new_empty_strided
    new_full = filled.new_full
    new_ones = filled.new_ones
    new_tensor = filled.new_tensor
    new_zeros = filled.new_zeros

"""`Tensor`: the ops, bound as methods."""

from tensorlab._tensor.tensor import Tensor

__all__ = ["Tensor"]

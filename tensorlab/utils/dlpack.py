"""Sharing memory with other array libraries."""

from typing import Any

from tensorlab._ops.placement import from_dlpack
from tensorlab._tensor import Tensor

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tensor: Tensor) -> Any:
    """A DLPack capsule over the tensor's memory, which one consumer may take."""
    return tensor.__dlpack__()

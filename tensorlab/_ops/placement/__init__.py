"""Getting values into tensors, between devices and dtypes, and out again."""

from tensorlab._ops.placement.copies import clone, detach, fill, fill_, zero_
from tensorlab._ops.placement.importing import (
    as_tensor,
    asarray,
    from_dlpack,
    from_numpy,
    frombuffer,
    tensor,
)

__all__ = [
    "as_tensor",
    "asarray",
    "clone",
    "detach",
    "fill",
    "fill_",
    "from_dlpack",
    "from_numpy",
    "frombuffer",
    "tensor",
    "zero_",
]

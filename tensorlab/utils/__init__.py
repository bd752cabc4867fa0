"""Data loading, checkpointing and exchange with other libraries."""

from tensorlab.utils import checkpoint, data, dlpack

__all__ = ["checkpoint", "data", "dlpack"]

"""Data loading, checkpointing and exchange with other libraries."""

from tensorlab.utils import checkpoint, dlpack

__all__ = ["checkpoint", "dlpack"]

"""The backward pass."""

from tensorlab._engine.entry import backward, grad

__all__ = ["backward", "grad"]

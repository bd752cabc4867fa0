"""Apple's GPUs, which scripts ask after and tensorlab does not support."""

from tensorlab.backends.mps import is_available

__all__ = ["is_available"]

"""Checkpoints in PyTorch's own file format, and in safetensors."""

from tensorlab.serialization._files import load, save
from tensorlab.serialization._unpickling import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)

__all__ = [
    "add_safe_globals",
    "clear_safe_globals",
    "get_safe_globals",
    "load",
    "safe_globals",
    "save",
]

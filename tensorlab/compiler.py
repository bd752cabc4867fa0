"""`compile`, and hints for it. It runs all Python as written, so nothing needs keeping from it."""

from __future__ import annotations

from typing import Any

from tensorlab._compile import compile
from tensorlab.jit import script

__all__ = ["compile", "disable", "is_compiling", "reset"]


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Return the function itself, whether used with parentheses or without."""
    return script if fn is None else fn


def is_compiling() -> bool:
    """Always false: code never runs on stand-ins for its tensors."""
    return False


def reset() -> None:
    """Do nothing: no compiled code can go stale."""

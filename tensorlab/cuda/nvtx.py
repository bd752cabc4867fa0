"""Marks for NVIDIA's profilers, as hints: none is sent. The lab names work by its source line."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

__all__ = ["mark", "range", "range_pop", "range_push"]


def mark(msg: str) -> None:
    """Name a moment."""


def range_push(msg: str) -> None:
    """Begin a named span."""


def range_pop() -> None:
    """End the innermost span."""


@contextmanager
def range(msg: str, *args: Any, **kwargs: Any) -> Iterator[None]:
    """A named span, as a `with` block or a decorator."""
    yield

"""Hints for cuDNN, which tensorlab does not use."""

from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

from tensorlab.backends._hints import changed

__all__ = [
    "allow_tf32",
    "benchmark",
    "benchmark_limit",
    "conv",
    "deterministic",
    "enabled",
    "flags",
    "fp32_precision",
    "is_available",
    "rnn",
    "version",
]

enabled = allow_tf32 = True
benchmark = deterministic = False
benchmark_limit = 10
fp32_precision = "none"
conv, rnn = SimpleNamespace(fp32_precision="tf32"), SimpleNamespace(fp32_precision="tf32")


def is_available() -> bool:
    """Always false."""
    return False


def version() -> None:
    """Always None."""


def flags(**values: Any) -> AbstractContextManager[None]:
    """Set some of the switches for a `with` block."""
    return changed(globals(), values)

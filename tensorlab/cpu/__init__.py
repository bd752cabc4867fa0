"""The CPU as a device, for code that is written for any kind."""

from __future__ import annotations

from typing import Any

from tensorlab._backends.cpu.pool import empty_cache
from tensorlab.cpu import amp

__all__ = ["amp", "current_device", "device_count", "empty_cache", "is_available", "synchronize"]


def is_available() -> bool:
    """Always true."""
    return True


def device_count() -> int:
    """Always one, however many cores there are."""
    return 1


def current_device() -> str:
    """Always "cpu"."""
    return "cpu"


def synchronize(device: Any = None) -> None:
    """Return at once: a CPU op has finished by the time that it returns."""

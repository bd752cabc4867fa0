"""The top-level switches, and a way to set a module's for a while."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_PRECISIONS = ("highest", "high", "medium")
_values: dict[str, Any] = {
    "precision": "highest",
    "deterministic": False,
    "warn_only": False,
    "interop": 1,
}


@contextmanager
def changed(switches: dict[str, Any], values: dict[str, Any]) -> Iterator[None]:
    before = {name: switches[name] for name in values}
    switches.update(values)
    try:
        yield
    finally:
        switches.update(before)


def set_float32_matmul_precision(precision: str) -> None:
    """Allow less precise float32 products. A hint: they stay at full precision."""
    if precision not in _PRECISIONS:
        raise ValueError(f"precision must be one of {list(_PRECISIONS)}, not {precision!r}")
    _values["precision"] = precision


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was last given."""
    return _values["precision"]


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """A hint. The CPU and simulated GPUs always repeat; sums by atomics on a real GPU may not."""
    _values.update(deterministic=bool(mode), warn_only=warn_only)


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` was last given."""
    return _values["deterministic"]


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """What `use_deterministic_algorithms` was last given as `warn_only`."""
    return _values["warn_only"]


def set_num_interop_threads(count: int, /) -> None:
    """A hint: ops run on the thread that calls them."""
    if count < 1:
        raise RuntimeError(f"set_num_interop_threads expects a positive integer, but got {count}")
    _values["interop"] = count


def get_num_interop_threads() -> int:
    """What `set_num_interop_threads` was last given."""
    return _values["interop"]


def set_flush_denormal(mode: bool, /) -> bool:
    """Return False, which says that denormal numbers cannot be flushed to zero."""
    return False

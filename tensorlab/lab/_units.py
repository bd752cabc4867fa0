"""Sizes and times, as people write them."""

from __future__ import annotations

import math
import re

_SIZE = re.compile(r"\s*((?:\d[\d_]*\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(?:([kmgt])(i?))?(b?)\s*", re.I)


def parse_size(given: int | float | str) -> int:
    """Bytes from a number or from text such as "200MiB", "1.5 GB" or "2e9"."""
    amount = math.nan
    if isinstance(given, str):
        if match := _SIZE.fullmatch(given):
            number, prefix, binary, _ = match.groups()
            power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
            amount = float(number.replace("_", "")) * (1024 if binary else 1000) ** power
    elif isinstance(given, int | float) and not isinstance(given, bool):
        amount = given
    if not 0 <= amount < math.inf:
        raise ValueError(f"{given!r} is not a size; write one like '200MiB', '1.5 GB' or 2e9")
    return round(amount)


def format_bytes(nbytes: int) -> str:
    amount = float(nbytes)
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(amount) < 1024 or unit == "TiB":
            break
        amount /= 1024
    return f"{nbytes} B" if unit == "B" else f"{amount:.{2 if abs(amount) < 10 else 1}f} {unit}"


def format_seconds(seconds: float, modelled: bool = False) -> str:
    """A time, marked if it comes from a model."""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.1f} {unit}" + (" (modelled)" if modelled else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")

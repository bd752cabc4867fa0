"""Versions, as scripts ask for them."""

from __future__ import annotations

import re
from typing import Any

__all__ = ["cuda", "hip"]

cuda: str | None = None  # tensorlab is built against no toolkit. Ask `cuda.is_available()`.
hip: str | None = None


def _release(version: Any) -> tuple[int, ...]:
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    found = re.match(r"\d+(\.\d+)*", text)
    numbers = [int(each) for each in found[0].split(".")] if found else [-1]
    return (*numbers, *[0] * (3 - len(numbers)))


class _Version(str):
    """Compares by release number with a string or a tuple, so that 2.13 comes after 2.2."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return _release(self) == _release(other)

    def __ne__(self, other: object) -> bool:
        return _release(self) != _release(other)

    def __lt__(self, other: Any) -> bool:
        return _release(self) < _release(other)

    def __le__(self, other: Any) -> bool:
        return _release(self) <= _release(other)

    def __gt__(self, other: Any) -> bool:
        return _release(self) > _release(other)

    def __ge__(self, other: Any) -> bool:
        return _release(self) >= _release(other)


# What `torch.__version__` is when tensorlab stands in: the release whose API it follows.
_AS_PYTORCH = _Version("2.13.0+tensorlab")

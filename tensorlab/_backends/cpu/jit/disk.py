"""Machine code kept between runs, in the user's cache folder. Losing it only costs time."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from pathlib import Path

from tensorlab._base.files import replacing

_HEADER = b"tensorlab kernel 1\n"
_MOST_FILES = 8192


def _folder() -> Path:
    if chosen := os.environ.get("TENSORLAB_CACHE_DIR"):
        return Path(chosen, "kernels")
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(caches, "tensorlab", "kernels")


def _seal(key: str, code: bytes) -> bytes:
    return _HEADER + hashlib.sha256(key.encode() + code).digest()


def fetch(key: str) -> bytes | None:
    """The code stored under `key`, unless it is missing or damaged."""
    try:
        content = (_folder() / f"{key}.o").read_bytes()
    except (OSError, RuntimeError):  # The second is for a user with no home.
        return None
    code = content[len(_seal(key, b"")) :]
    return code if content.startswith(_seal(key, code)) else None


def store(key: str, code: bytes) -> None:
    with contextlib.suppress(OSError, RuntimeError):
        folder = _folder()
        _prepare(folder)
        with replacing(folder / f"{key}.o") as file:
            file.write(_seal(key, code) + code)


@functools.cache
def _prepare(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    files = list(folder.glob("*.o"))
    if len(files) > _MOST_FILES:
        files.sort(key=lambda file: file.stat().st_mtime)
        for file in files[: -_MOST_FILES // 2]:
            file.unlink(missing_ok=True)

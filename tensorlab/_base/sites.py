"""Finds the line of the user's program that is running."""

import os
import sys
from functools import lru_cache
from types import CodeType, FrameType
from typing import NamedTuple


class Site(NamedTuple):
    file: str
    line: int


UNKNOWN = Site("<unknown>", 0)

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PYTHON = os.path.dirname(os.__file__) + os.sep
_NOT_THE_USERS = (PACKAGE, _PYTHON, "<frozen ")
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_MOST_CODES = 20_000

# By the id of a code object, which is slow to hash: the sites of its instructions, or None for a
# library's. Each is held in `_codes`, so that its id stays its own.
_sites: dict[int, dict[int, Site] | None] = {}
_codes: list[CodeType] = []


@lru_cache(maxsize=4096)
def is_users_file(file: str) -> bool:
    """Whether a file is neither ours, nor Python's, nor an installed package's."""
    return not (file.startswith(_NOT_THE_USERS) or _INSTALLED[0] in file or _INSTALLED[1] in file)


def _is_users_code(code: CodeType) -> bool:
    """The methods that `dataclass` writes are in no file, and belong to whoever called them."""
    return is_users_file(code.co_filename) and not code.co_qualname.startswith("__create_fn__.")


@lru_cache(maxsize=4096)
def library_path(file: str) -> str:
    """A library's file, such as "/nn/init.py", without the folders that it was installed in."""
    for folder in (PACKAGE, *_INSTALLED, _PYTHON):
        file = file.rpartition(folder)[2]
    return "/" + file.replace(os.sep, "/")


def user_site(depth: int = 1) -> Site:
    """The innermost frame of the user's own; failing that, the innermost that is not ours.

    The search starts `depth` frames up, which saves time where those are known to be ours.
    """
    frame: FrameType | None = sys._getframe(depth)
    while frame is not None:
        try:
            sites = _sites[id(frame.f_code)]
        except KeyError:
            sites = _learn(frame.f_code)
        if sites is not None:
            try:
                return sites[frame.f_lasti]
            except KeyError:
                site = sites[frame.f_lasti] = Site(frame.f_code.co_filename, frame.f_lineno or 0)
                return site
        frame = frame.f_back
    frame = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    return UNKNOWN if frame is None else Site(frame.f_code.co_filename, frame.f_lineno or 0)


def user_call() -> tuple[FrameType | None, list[CodeType]]:
    """The user's innermost frame, and the library code that it is inside, outermost first."""
    frame: FrameType | None = sys._getframe(1)
    inside = []
    while frame is not None and not _is_users_code(frame.f_code):
        inside.append(frame.f_code)
        frame = frame.f_back
    return frame, inside[::-1]


def _learn(code: CodeType) -> dict[int, Site] | None:
    if len(_codes) >= _MOST_CODES:
        _sites.clear()
        _codes.clear()
    _codes.append(code)
    sites = _sites[id(code)] = {} if _is_users_code(code) else None
    return sites

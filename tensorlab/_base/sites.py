"""Finds the line of the user's program that is running."""

import os
import sys
from types import FrameType
from typing import NamedTuple


class Site(NamedTuple):
    file: str
    line: int


UNKNOWN = Site("<unknown>", 0)

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def user_site() -> Site:
    """The innermost frame that is not the library's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_PACKAGE):
            return Site(file, frame.f_lineno)
        frame = frame.f_back
    return UNKNOWN

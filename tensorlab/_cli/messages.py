"""The command's own words, which stay out of the script's stdout."""

import sys
from contextlib import suppress
from typing import NoReturn

_USAGE_ERROR = 2


def say(text: str) -> None:
    """To the real stderr, whatever the script has done to `sys.stderr`."""
    with suppress(OSError, ValueError):
        print(f"tensorlab: {text}", file=sys.__stderr__, flush=True)


def refuse(reason: str) -> NoReturn:
    say(reason)
    sys.exit(_USAGE_ERROR)

"""Finishes what a Ctrl-C at the very edge of one of our `with` blocks left undone."""

from __future__ import annotations

import traceback
from typing import Any

from tensorlab._base.modes import modes
from tensorlab._base.sites import PACKAGE
from tensorlab.amp._casting import state as autocast_state


class ModeKeeper:
    """Python can raise KeyboardInterrupt before the first line of an `__exit__`, which would leave
    `no_grad` or `autocast` on for good. After such a cell, the modes are those it began with.
    """

    def __init__(self) -> None:
        self.remember()

    def remember(self) -> None:
        self._modes = _copied(vars(modes))
        self._autocast = _copied({**vars(autocast_state), "cache": {}})

    def restore_after(self, error: BaseException | None) -> None:
        if not isinstance(error, KeyboardInterrupt):
            return
        for frame, _ in traceback.walk_tb(error.__traceback__):
            code = frame.f_code
            if code.co_name in ("__enter__", "__exit__") and code.co_filename.startswith(PACKAGE):
                vars(modes).update(self._modes)
                vars(autocast_state).update(self._autocast)


def _copied(values: dict[str, Any]) -> dict[str, Any]:
    return {name: dict(each) if isinstance(each, dict) else each for name, each in values.items()}

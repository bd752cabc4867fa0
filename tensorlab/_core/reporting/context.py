"""What listeners have asked for, and what each thread is in the middle of."""

from __future__ import annotations

import threading

from tensorlab._base.events import Scope
from tensorlab._base.sites import UNKNOWN, Site
from tensorlab._core.any_engine import Wishes


class _Thread(threading.local):
    def __init__(self) -> None:
        self.scopes: tuple[Scope, ...] = ()
        self.paths: dict[int, str] = {}  # Of the outermost running module's parts, by `id`.
        self.calls: list[int] = []
        self.backward: Site | None = None  # The line of the outermost backward call.
        self.is_following = False  # There are broadcasts or cuts for `_follow`.
        self.cuts = 0
        self.mutator = "", UNKNOWN  # The last kernel that only writes; its writes come next.
        self.has_broadcast = False  # Some storage's note has a broadcast that waits for a node.


wishes = Wishes()
thread = _Thread()


def forget_calls() -> None:
    """Listening has ended, so module calls that are under way will not be seen to end."""
    global thread
    thread = _Thread()

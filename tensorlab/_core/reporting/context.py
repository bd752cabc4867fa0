"""What listeners have asked for, and what each thread is in the middle of."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from tensorlab._base.sites import UNKNOWN, Site
from tensorlab._core.any_engine import Wishes
from tensorlab._core.norms import NormSampler
from tensorlab._core.reporting.scopes import ModuleCall


class _Thread(threading.local):
    def __init__(self) -> None:
        self.ident = threading.get_ident()
        self.call: ModuleCall | None = None  # The innermost.
        self.models: dict[int, weakref.ref[Any]] = {}  # Whose parameters are known, by `id`.
        self.backward: Site | None = None  # The line of the outermost backward call.
        self.has_waited = False  # Since the last module call.
        self.is_following = False  # There are broadcasts or cuts to follow through kernels.
        self.cuts = 0
        self.mutator = "", UNKNOWN  # The last kernel that only writes; its writes come next.
        self.has_broadcast = False  # Some storage's note has a broadcast that waits for a node.


wishes = Wishes()
sampler = NormSampler()
thread = _Thread()


def forget_calls() -> None:
    """Listening has ended, so module calls that are under way will not be seen to end."""
    global thread
    thread = _Thread()

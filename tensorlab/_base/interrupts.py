"""Holds a Ctrl-C back during work that could be neither finished nor done again if cut short."""

from __future__ import annotations

import importlib
import signal
import sys
import threading
from types import FrameType, ModuleType
from typing import Any


class Uninterrupted:
    """A `with` block whose first Ctrl-C is raised as it ends. A second one is raised at once."""

    def __init__(self) -> None:
        self._outer: Any = None
        self._holding = self._pressed = False

    def __enter__(self) -> None:
        outer = signal.getsignal(signal.SIGINT)
        enclosing = getattr(outer, "__self__", None)
        if isinstance(enclosing, Uninterrupted) and (enclosing._holding or enclosing._pressed):
            return
        # Signals are handled on the main thread alone, and only Python's handlers raise.
        if callable(outer) and threading.current_thread() is threading.main_thread():
            self._outer, self._holding = outer, True
            signal.signal(signal.SIGINT, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._holding:
            self._holding, self._pressed = False, True
        else:
            self._pressed = False
            self._outer(number, frame)

    def __exit__(self, *exception: object) -> None:
        if signal.getsignal(signal.SIGINT) == self._note:
            signal.signal(signal.SIGINT, self._outer)
        self._holding = False  # In case another handler was set meanwhile, and calls ours.
        if self._pressed:
            self._outer(signal.SIGINT, None)


def import_whole(name: str) -> ModuleType:
    """Import a module. One that is cut short may never load again, as happens with NumPy."""
    if name in sys.modules:
        return importlib.import_module(name)
    with Uninterrupted():
        return importlib.import_module(name)


def rebind_submodules(package: str) -> None:
    """Call this as a package's import ends, in case an earlier one was interrupted.

    Python then dropped the package but kept its finished submodules, and does not bind them again.
    """
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{package}."):
            parent, _, child = name.rpartition(".")
            if parent in sys.modules:
                vars(sys.modules[parent]).setdefault(child, module)

"""Changes to PyTorch that can be taken back exactly, in whatever order their blocks end."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


class Patches(ExitStack):
    def set(self, owner: Any, name: str, value: Any) -> None:
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:  # Inherited or new.
            self.callback(delattr, owner, name)
        setattr(owner, name, value)


class Layer:
    """Patches that are in place for as long as any block holds them.

    No two layers may change the same attribute.
    """

    def __init__(self, *installers: Callable[[Patches], None]) -> None:
        self._installers = installers
        self._holders = 0
        self._undo = Patches()
        self._lock = threading.RLock()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                with Patches() as patches:
                    for install in self._installers:
                        install(patches)
                    self._undo = patches.pop_all()
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._undo.close()

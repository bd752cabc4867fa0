"""Carries events from the engine to whoever listens."""

from collections.abc import Callable
from typing import Any

Listener = Callable[[Any], None]


class Bus:
    """Senders test `active` first, so that an unwatched program builds no events."""

    __slots__ = ("active", "listeners")

    def __init__(self) -> None:
        self.listeners: tuple[Listener, ...] = ()
        self.active = False

    def subscribe(self, listener: Listener) -> None:
        self.listeners += (listener,)
        self.active = True

    def unsubscribe(self, listener: Listener) -> None:
        self.listeners = tuple(each for each in self.listeners if each != listener)
        self.active = bool(self.listeners)

    def emit(self, event: Any) -> None:
        for listener in self.listeners:
            listener(event)


bus = Bus()

"""What is in force: who listens, whether GPUs are simulated, and where each thread has got to."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tensorlab._base.bus import Bus
from tensorlab._base.events import Scope, Shape
from tensorlab._base.sites import Site


class Process:
    def __init__(self) -> None:
        self.simulating = False
        self.used_gpus = self.forked_after_use = False
        self.value_checks = self.norm_samples = 0  # How many listeners want each.
        self.read_hollow: Callable[[Shape, str], Any] | None = None  # Set under a plan.
        self.backward: Site | None = None  # Real GPUs run it on threads with no line of the user's.


class Thread(threading.local):
    def __init__(self) -> None:
        self.scopes: tuple[Scope, ...] = ()
        self.paths: dict[int, str] = {}  # Of the outermost running module's parts, by `id`.
        self.results: list[tuple[Any, Site, tuple[Scope, ...]]] = []  # Their nodes come later.
        self.running: Any = None  # The `Watch` of the node whose backward is running.
        self.step: tuple[str, Site] | None = None  # The optimizer step that is under way.
        self.started_at: Site | None = None  # The line that started this thread.
        self.reading: str | None = None  # The user's name for the read that is under way.


process = Process()
thread = Thread()
listeners = Bus()


@contextmanager
def unseen() -> Iterator[None]:
    """A block whose ops reach neither a mode nor the graph."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableAutocast(),
        torch._C._AutoDispatchBelowADInplaceOrView(),
    ):
        yield

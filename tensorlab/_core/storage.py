"""The memory under tensors, and the ledger that notices when it is given back."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections import deque
from typing import Any

from tensorlab._backends.array_module import Array
from tensorlab._backends.hollow import Hollow
from tensorlab._backends.interface import Backend
from tensorlab._base.bus import bus
from tensorlab._base.errors import OutOfMemoryError
from tensorlab._base.modes import modes
from tensorlab._core import reporting


class VersionCounter:
    """Counts writes. It is negative for memory made in inference mode, where none are counted."""

    __slots__ = ("version",)

    def __init__(self, version: int = 0) -> None:
        self.version = version


class Storage(VersionCounter):
    """One allocation, shared by every view of it."""

    __slots__ = ("__weakref__", "backend", "entry", "exposed", "note", "owner", "pinned")

    def __init__(self, owner: Array, backend: Backend) -> None:
        self.owner = owner  # Dense, in some order of its axes.
        self.backend = backend
        self.version = -modes.inference
        self.entry: Entry | None = None
        self.note: Any = None  # For a listener to fill in.
        self.pinned = False
        self.exposed = False  # Another library can reach this memory.

    @property
    def nbytes(self) -> int:
        return self.owner.nbytes

    @property
    def has_data(self) -> bool:
        return type(self.owner) is not Hollow


class Entry(weakref.ref[Storage]):
    """A GPU storage's line in the ledger."""

    __slots__ = ("backend", "block", "id", "nbytes", "site")
    id: int  # Never reused.
    backend: Any
    nbytes: int
    block: Any  # What `Gpu.claim` returned.
    site: Any  # For a listener to fill in.


ledger: dict[int, Entry] = {}
# Queued by a callback written in C, which unlike `__del__` cannot swallow a Ctrl-C.
_dead: deque[Entry] = deque()
_ids = itertools.count(1)
_books = threading.RLock()


def enter(storage: Storage) -> Entry:
    """Put a GPU storage in the ledger, claiming its bytes. This may run out of memory."""
    with _books:
        if _dead:
            collect()
        entry = Entry(storage, _dead.append)
        entry.id, entry.backend, entry.nbytes = next(_ids), storage.backend, storage.nbytes
        entry.site = None
        try:
            entry.block = entry.backend.claim(entry.nbytes)
        except OutOfMemoryError as error:
            if bus.active:
                reporting.failed(error, "out-of-memory", "", ())
            raise
        ledger[entry.id] = storage.entry = entry
        if bus.active:
            reporting.allocated(entry)
    return entry


def collect() -> None:
    """Settle the storages that have died. Call this before reading a memory counter."""
    with _books:
        while _dead:
            entry = _dead.popleft()
            if ledger.pop(entry.id, None) is None:  # Its claim had failed.
                continue
            entry.backend.release(entry.block)
            if bus.active:
                reporting.freed(entry)

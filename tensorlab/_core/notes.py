"""What is noted on storages, tensors and nodes while someone listens."""

from __future__ import annotations

import itertools
import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorlab._base.events import Broadcast, Operand, Origin, Role
from tensorlab._base.sites import UNKNOWN, Site

if TYPE_CHECKING:
    from tensorlab._core.storage import Entry, Storage
    from tensorlab._tensor import Tensor

CHECKSUM_BYTES = 1 << 22

next_id = itertools.count(1).__next__


class Contents(NamedTuple):
    """Some elements of a storage at one moment."""

    storage: int
    version: int
    region: tuple[int, ...]
    origin: Origin | None


@dataclass(slots=True)
class Note:
    """A storage's past. A GPU storage shares its note with its ledger entry, which outlives it."""

    id: int
    op: str = ""
    site: Site = UNKNOWN
    moved_from: Origin | None = None
    written_at: Site | None = None
    writes: int = 0  # Unlike the version, this counts writes through `.data` and in inference.
    role: Role | None = None
    converts: Contents | None = None  # What it was made from, in another dtype or layout.
    broadcast: Broadcast | None = None  # A suspect one that it comes from.


def note_on(storage: Storage) -> Note:
    note = storage.note
    if type(note) is tuple:
        note = storage.note = Note(*note)
    elif note is None:
        note = storage.note = note_in(storage.entry) if storage.entry else Note(next_id())
    return note


def note_in(entry: Entry) -> Note:
    if entry.note is None:
        entry.note = Note(next_id())
    return entry.note


def id_of(thing: Any) -> int:
    """Of a tensor."""
    if not thing._id:
        thing._id = next_id()
    return thing._id


def origin_of(storage: Storage) -> Origin | None:
    note = note_on(storage)
    if note.site is UNKNOWN:
        return None
    return Origin(note.op or "empty", note.site, storage.backend.label, note.moved_from)


def contents_of(tensor: Tensor) -> Contents:
    """What a tensor holds, looking through conversions, such as the one that stages a copy."""
    storage, data = tensor._storage, tensor._data
    note, region = note_on(storage), (tensor._offset, *data.shape, *data.strides)
    if storage.exposed:  # Writes from NumPy leave no trace but the bytes.
        readable = isinstance(data, np.ndarray) and data.nbytes <= CHECKSUM_BYTES
        region += (zlib.crc32(data.tobytes()) if readable else next_id(),)
    elif note.converts is not None and not note.writes and data.nbytes == storage.nbytes:
        return note.converts
    return Contents(note.id, note.writes, region, origin_of(storage))


def operand_of(tensor: Tensor) -> Operand:
    storage = tensor._storage
    note, device, shape = note_on(storage), storage.backend.label, tensor._data.shape
    origin = origin_of(storage)
    return Operand(id_of(tensor), note.id, note.writes, device, shape, origin, note.written_at)

"""GPU storages entering and leaving the ledger."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorlab._backends import registry
from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.modes import modes
from tensorlab._base.sites import UNKNOWN, user_site
from tensorlab._core.notes import Note, next_id, note_in

if TYPE_CHECKING:
    from tensorlab._core.storage import Entry

_cards: object = None


def allocation_of(entry: Entry) -> events.Alloc:
    note, gpu = note_in(entry), entry.backend
    return events.Alloc(note.id, gpu.label, gpu.block_size(entry.block), gpu.reserved, note.site)


def follow_cards() -> None:
    """If a simulation has started or ended, say whose storages the devices' labels now mean."""
    global _cards
    if registry.gpus() is not _cards:
        from tensorlab._core.storage import ledger  # It imports this module.

        _cards = registry.gpus()
        entries = list(ledger.values())
        for entry in sorted(entries, key=lambda entry: not entry.backend.retired):
            if entry.backend.retired:
                freed(entry)
            else:
                bus.emit(allocation_of(entry))


def allocated(entry: Entry) -> None:
    """A storage entered the ledger, before its kernel ran."""
    node = modes.running_node
    site = user_site(4) if node is None or node._site in (None, UNKNOWN) else node._site
    storage: Any = entry()
    storage.note = entry.note = Note(next_id(), "", site)
    follow_cards()
    bus.emit(allocation_of(entry))


def freed(entry: Entry) -> None:
    """A storage left the ledger."""
    if entry.note is not None:
        bus.emit(events.Free(entry.note.id, entry.backend.label, entry.backend.reserved))

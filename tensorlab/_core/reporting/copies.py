"""Copies between devices and dtypes, and the host's waits."""

from __future__ import annotations

from threading import get_ident
from typing import TYPE_CHECKING

from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.calls import current_call
from tensorlab._base.events import Origin
from tensorlab._base.modes import modes
from tensorlab._base.sites import UNKNOWN, Site, user_site
from tensorlab._core import probes
from tensorlab._core.notes import (
    contents_of,
    note_on,
    shortened,
)
from tensorlab._core.reporting import context
from tensorlab._core.reporting.context import wishes

if TYPE_CHECKING:
    from tensorlab._backends.interface import Backend
    from tensorlab._base.spans import Span
    from tensorlab._tensor import Tensor

_PARALLEL_OPS = frozenset({"scatter", "replicate", "gather"})


def _forward_site() -> Site | None:
    node = modes.running_node
    return None if node is None else node._site or UNKNOWN


def transfer(
    op: str, source: Tensor, target: Tensor, pinned: bool, non_blocking: bool, span: Span | None
) -> None:
    """A copy between devices was queued."""
    site, call, data = user_site(), current_call(), source._data
    note, copy = note_on(source._storage), note_on(target._storage)
    here, there = source._storage.backend, target._storage.backend
    storage, version, region, origin = contents_of(source)
    if not copy.op and op != "copy_":
        copy.op, copy.site = op, site
        copy.moved_from = shortened(origin or Origin("", UNKNOWN, here.label))
        if origin and origin.site == site and not origin.moved_from and origin.op == op:
            copy.moved_from = None  # As in `tensor(data, device=)`: to the user it was made there.
    event = events.Transfer(here.label, there.label, data.nbytes, site, get_ident(), span, pinned)
    event.forward, event.origin = _forward_site(), origin
    event.instruction, event.discarded = call.instruction, call.discards_move
    event.copy, event.version, event.region = copy.id, version, region
    is_read = call.prints or (data.size == 1 and not there.is_gpu)
    if op in _PARALLEL_OPS:
        event.op = op
    elif call.discards_move or not (call.wholesale or is_read):
        event.storage = storage
    if data.size == 1 and not here.is_gpu and source._storage.has_data:
        event.scalar = None if source._dtype.is_complex else float(data.reshape(()))
    if not non_blocking and here.is_gpu != there.is_gpu:
        expect_wait(here.is_gpu, call.wholesale or (note.role is not None and data.size > 1))
    bus.emit(event)
    if data.ndim > 1 and data.shape[-1] == 1:
        probes.mark_added_axis(op, (source,), target)
    if wishes.values:
        for found in probes.non_finite(op, (source,), (target,), site, event.forward):
            bus.emit(found)


def converted(source: Tensor, result: Tensor) -> None:
    """A tensor was copied to another dtype on its own device."""
    if modes.running_node is None and current_call().discards_move:
        names = str(source._dtype), str(result._dtype)
        bus.emit(events.ConversionDiscarded(note_on(source._storage).id, *names, user_site()))


def expect_wait(reads: bool, bulk: bool) -> None:
    """This thread's next wait is for a copy, which knows `Sync.reads` and `Sync.bulk`."""
    context.thread.copy = reads, bulk


def wait_traits(op: str) -> tuple[bool, bool]:
    """`Sync.reads` and `Sync.bulk`, for the wait that has just ended."""
    traits, context.thread.copy = context.thread.copy, None
    return traits or ("sync" not in op, False)


def sync(op: str, gpu: Backend, span: Span | None) -> None:
    """The host waited for a GPU."""
    reads, bulk = wait_traits(op)
    bus.emit(events.Sync(op, gpu.label, user_site(), get_ident(), span, reads, bulk))

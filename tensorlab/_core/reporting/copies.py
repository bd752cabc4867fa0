"""Copies between devices and dtypes, and the host's waits."""

from __future__ import annotations

from threading import get_ident
from typing import TYPE_CHECKING

from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.calls import current_call
from tensorlab._base.modes import modes
from tensorlab._base.sites import UNKNOWN, Site, user_site
from tensorlab._core import any_engine, probes
from tensorlab._core.notes import contents_of, note_on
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
    site, data = user_site(), source._data
    note, copy = note_on(source._storage), note_on(target._storage)
    here, there = source._storage.backend, target._storage.backend
    contents = contents_of(source)
    if not copy.op and op != "copy_":
        any_engine.note_move(copy, op, site, contents.origin, here.label)
    event = events.Transfer(here.label, there.label, data.nbytes, site, get_ident(), span, pinned)
    event.forward, event.copy = _forward_site(), copy.id
    if op in _PARALLEL_OPS:
        event.op = op
    blocks = not non_blocking and here.is_gpu != there.is_gpu
    any_engine.describe_copy(event, contents, data.size, note.role is not None, blocks)
    if data.size == 1 and not here.is_gpu and source._storage.has_data:
        event.scalar = None if source._dtype.is_complex else float(data.reshape(()))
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


def sync(op: str, gpu: Backend, span: Span | None) -> None:
    """The host waited for a GPU."""
    context.thread.has_waited = True
    bus.emit(any_engine.describe_wait(op, gpu.label, user_site(), span))

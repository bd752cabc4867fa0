"""Kernels, views and writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.calls import factory_called
from tensorlab._base.events import Kernel
from tensorlab._base.modes import modes
from tensorlab._base.sites import UNKNOWN, Site, user_site
from tensorlab._core import any_engine, probes
from tensorlab._core.notes import Note, contents_of, next_id, note_on
from tensorlab._core.reporting import context
from tensorlab._core.reporting.context import wishes

if TYPE_CHECKING:
    from tensorlab._backends.interface import Backend
    from tensorlab._base.spans import Span
    from tensorlab._tensor import Tensor

_blank = object.__new__
_GENERIC_FACTORIES = frozenset({"empty", "normal", "random", "uniform"})
_UNUSUAL_OPS = _GENERIC_FACTORIES | {"fused", "to"}


def made(op: str, tensor: Tensor) -> None:
    """A tensor came from the user's data, or from a factory that runs no kernel."""
    note = note_on(tensor._storage)
    note.op, note.site = factory_called(op) if op in _GENERIC_FACTORIES else op, user_site()
    if wishes.values and not op.startswith("empty"):
        for event in probes.non_finite(op, (), (tensor,), note.site, None):
            bus.emit(event)


def kernel(
    op: str, backend: Backend, args: Sequence[Any], results: Sequence[Tensor], span: Span | None
) -> None:
    """A primitive ran. Its node, if it gets one, comes afterwards."""
    node, thread = modes.running_node, context.thread
    if node is None:
        site, forward = user_site(3), None
    else:
        site, forward = thread.backward or user_site(), node._site or UNKNOWN
    event = _blank(Kernel)  # Its `__init__` would take longer than all of this.
    event.op, event.device, event.site = op, backend.label, site
    event.thread, event.span, event.forward = thread.ident, span, forward
    bus.emit(event)
    if op in _UNUSUAL_OPS:
        op = _note_unusual(op, args, results, site)
    if not results:
        thread.mutator = op, site
    for result in results:
        storage = result._storage
        note = storage.note
        if note is None and storage.entry is None:
            storage.note = next_id(), op, site  # `note_on` makes a Note of it, if anyone asks.
        elif not (note := note_on(storage)).op:
            note.op = op
        if node is None and result._data.ndim > 1:
            shape = result._data.shape
            if shape[-1] == 1:
                probes.mark_added_axis(op, args, result)
            elif shape[-1] == shape[-2]:
                _look_for_broadcast(op, args, result, site)
    if node is None and thread.is_following:
        _follow(args, results)
    if wishes.values:
        for found in probes.non_finite(op, args, results, site, forward):
            bus.emit(found)


def _note_unusual(op: str, args: Sequence[Any], results: Sequence[Tensor], site: Site) -> str:
    """Return the name by which the user knows the op."""
    if op == "fused":
        bus.emit(events.Fused(site, args[0].ops, args[0].source))
    elif op != "to":
        return factory_called(op)
    elif modes.running_node is None and not args[0]._storage.exposed:
        note = note_on(results[0]._storage)
        note.site, note.converts = site, contents_of(args[0])
    return op


def _look_for_broadcast(op: str, args: Sequence[Any], result: Tensor, site: Site) -> None:
    if len(args) > 1 and all(map(probes.is_tensor, args[:2])):
        a, b = args[:2]
        if probes.silently_broadcast(a, b) or probes.silently_broadcast(b, a):
            event = events.Broadcast(op, (a._data.shape, b._data.shape), 0, site)
            note_on(result._storage).broadcast = event
            context.thread.is_following = context.thread.has_broadcast = True


def _follow(args: Sequence[Any], results: Sequence[Tensor]) -> None:
    """Follow broadcasts and cut values, which are outside the graph, to where they join it."""
    tensors = [arg for arg in args if probes.is_tensor(arg)]
    joins = modes.grad_enabled and any(each._edge or each._leaf for each in tensors)
    for arg in tensors:
        if joins and (cut := vars(arg).get("_cut")):
            bus.emit(events.GraphCut(cut[0], 0, 0, cut[1], rejoined=True))
        if (event := note_on(arg._storage).broadcast) is not None:
            for result in results:
                note_on(result._storage).broadcast = event


def loss_broadcast(op: str, input: Tensor, target: Tensor) -> None:
    """A loss is about to broadcast its operands, which is not meant whatever their past."""
    shapes = input._data.shape, target._data.shape
    if any_engine.column_meets_row(*shapes) or any_engine.column_meets_row(*shapes[::-1]):
        bus.emit(events.Broadcast(op, shapes, 0, user_site()))


def viewed(op: str, source: Tensor, results: Sequence[Tensor]) -> None:
    """Views were made; no kernel ran."""
    for result in results:
        if result._data.ndim > 1 and result._data.shape[-1] == 1:
            probes.mark_added_axis(op, (source,), result)


def write(op: str, tensor: Tensor) -> None:
    """A tensor was written in place; its version has already moved on."""
    note = tensor._storage.note
    if type(note) is not Note:
        note = note_on(tensor._storage)
    mutator, site = context.thread.mutator
    note.written_at = site = site if op is mutator else user_site(3)
    note.writes += 1
    if note.role == "gradient":
        bus.emit(events.Write(op, note.id, note.writes, site))

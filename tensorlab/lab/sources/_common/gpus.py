"""Turns what happens on the GPUs into events, for each engine that is using them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorlab._backends import registry
from tensorlab._backends.interface import Backend
from tensorlab._backends.ledger import Entry, Ledger
from tensorlab._backends.ledger import ledger as registry_ledger
from tensorlab._backends.observer import gpu_slot
from tensorlab._backends.streams import Queue
from tensorlab._base.events import Alloc, Event, Free, KindAssigned
from tensorlab._base.sites import UNKNOWN, Site, library_site
from tensorlab._base.spans import Span
from tensorlab.lab.sources._common.copies import report_numbers, report_wait
from tensorlab.lab.sources._common.failures import report_failure
from tensorlab.lab.sources._common.history import StorageHistory, next_id
from tensorlab.lab.sources._common.instrument import Instrument


def history_in(entry: Entry) -> StorageHistory:
    if entry.tag is None:
        entry.tag = StorageHistory(entry.gpu.label, next_id())
    return entry.tag


def _is_displaced(ledger: Ledger, entry: Entry) -> bool:
    """Whether its card's label now means another card. A displaced real card is not retired."""
    return entry.gpu.retired or (ledger is registry_ledger and entry.gpu not in registry.gpus())


def storages_alive(ledger: Ledger) -> Iterator[Event]:
    """The events that a new listener has missed about what is on the cards now."""
    for entry in list(ledger.entries.values()):
        if not _is_displaced(ledger, entry):
            history = history_in(entry)
            yield _allocation(entry, history.site)
            if history.kind is not None:
                yield KindAssigned(history.id, history.device, history.kind)


def _allocation(entry: Entry, site: Site) -> Alloc:
    gpu, history = entry.gpu, entry.tag or history_in(entry)
    nbytes, is_workspace = gpu.block_size(entry.block), history.kind == "workspace"
    module, library = history.module, history.library
    return Alloc(history.id, gpu.label, nbytes, gpu.reserved, site, is_workspace, module, library)


class GpuEvents:
    """The `GpuObserver`. It is in its slot while any engine is watched."""

    def __init__(self) -> None:
        self._instruments: tuple[Instrument, ...] = ()
        self._cards: Sequence[object] = []

    def connect(self, instrument: Instrument, is_watched: bool) -> None:
        others = tuple(each for each in self._instruments if each is not instrument)
        if not is_watched:
            instrument.streams.reset()
        self._instruments = (*others, instrument) if is_watched else others
        gpu_slot.observer = self if self._instruments else None

    def allocated(self, ledger: Ledger, entry: Entry) -> None:
        site, module, library = None, 0, None
        for instrument in self._instruments:
            inspector = instrument.inspector
            if inspector.ledger is not ledger:
                continue
            # A gradient's memory is charged to the line that made its node.
            forward = inspector.forward_site()
            if forward is not None and forward is not UNKNOWN:
                site = forward
            elif site is None:
                site, library = inspector.user_site(), library_site()
            # In a gap, only outermost calls are sure to be seen.
            if instrument.sampler.gap is None:
                module = module or instrument.current_module()
        if site is None:
            return
        if entry.tag is None:
            entry.tag = StorageHistory(entry.gpu.label, next_id(), "", site)
        elif entry.tag.op:
            site = entry.tag.site
        if not (entry.tag.op or entry.tag.is_owned):
            entry.tag.module, entry.tag.library = module, library
        if ledger is registry_ledger and entry.gpu not in self._cards:
            self.follow_simulations()
        event = _allocation(entry, site)
        for instrument in self._instruments:
            if instrument.streams.is_active:
                instrument.streams.allocated(entry)
            if instrument.inspector.ledger is ledger and not (
                instrument.options.sampled and instrument.sampler.holds(entry, event)
            ):
                instrument.bus.emit(event)
        if (kind := entry.tag.kind) is not None:  # A storage that has changed size keeps its kind.
            self._emit(ledger, KindAssigned(entry.tag.id, entry.gpu.label, kind))
        if kind == "workspace":  # No op will claim it.
            entry.tag.site = site

    def freed(self, ledger: Ledger, entry: Entry) -> None:
        for instrument in self._instruments if entry.tag is not None else ():
            if instrument.streams.is_active:
                instrument.streams.freed(entry)
            gap = instrument.sampler.gap
            if instrument.inspector.ledger is ledger and not (
                gap and gap.unreported.pop(entry.id, None)
            ):
                instrument.bus.emit(Free(entry.tag.id, entry.gpu.label, entry.gpu.reserved))

    def waited(self, op: str, gpu: Backend, span: Span | None) -> None:
        users = self._users_of(registry_ledger)
        for instrument in users:
            instrument.streams.waited(gpu)
        report_wait(users, op, gpu.label, span)

    def stream_entered(self, queue: Queue) -> None:
        for instrument in self._users_of(registry_ledger):
            instrument.streams.stream_entered(queue)

    def copied_numbers(
        self, op: str, gpu: Backend, to_host: bool, nbytes: int, span: Span | None
    ) -> None:
        report_numbers(self._users_of(registry_ledger), gpu.label, to_host, nbytes, span)

    def ran_out_of_memory(self, error: BaseException, device: str, nbytes: int) -> None:
        users = self._users_of(registry_ledger)
        report_failure(users, error, "out-of-memory", "", request=(device, nbytes))

    def follow_simulations(self) -> None:
        """If a simulation has started or ended, say whose storages the devices' labels now mean."""
        if registry.gpus() is self._cards:
            return
        self._cards = registry.gpus()
        for instrument in self._instruments:
            instrument.streams.reset()
        entries = list(registry_ledger.entries.values())
        for entry in sorted(entries, key=lambda entry: entry.gpu in registry.gpus()):
            if _is_displaced(registry_ledger, entry):
                self.freed(registry_ledger, entry)
            else:
                self._emit(registry_ledger, _allocation(entry, history_in(entry).site))

    def _users_of(self, ledger: Ledger) -> list[Instrument]:
        return [each for each in self._instruments if each.inspector.ledger is ledger]

    def _emit(self, ledger: Ledger, event: Event) -> None:
        for instrument in self._instruments:
            if instrument.inspector.ledger is ledger:
                instrument.bus.emit(event)


gpu_events = GpuEvents()

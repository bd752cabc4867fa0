"""Each GPU's memory: what is alive, what was at the peak, and a timeline that keeps its peaks."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Final, NamedTuple

from tensorlab._base.events import (
    Alloc,
    Free,
    KindAssigned,
    NodeDied,
    NodeMade,
    NodeReleased,
    NodeSaved,
    OwnerAssigned,
    PeakReached,
)
from tensorlab._base.sites import BETWEEN_SAMPLES, Site
from tensorlab.lab._recording.devices import DeviceId, device_id
from tensorlab.lab._recording.totals import MOST_ROWS, OTHER_LINES, Total

KINDS: Final = (
    "parameter",
    "gradient",
    "optimizer state",
    "saved activation",
    "other",
    "workspace",  # Allocated memory that no tensor explains.
)
_STATE, _SAVED, _OTHER, WORKSPACE = 2, 3, 4, 5
MOST_SAMPLES = 2048
DEAD_KEPT = 20_000


class Sample(NamedTuple):
    """A tick is one allocation or free, on any device: the axis that all timelines share."""

    tick: int
    allocated: int
    reserved: int
    by_kind: tuple[int, ...]  # In the order of KINDS.


def _in_order(a: Sample, b: Sample) -> list[Sample]:
    return [a] if a is b else [a, b] if a.tick < b.tick else [b, a]


@dataclass(slots=True)
class Block:
    storage: int
    nbytes: int
    site: Site
    born: int
    died: int | None = None
    kind: int = _OTHER  # An index into KINDS: as it is now, or as it was last.
    savers: int = 0
    saved_until: int = 0
    module: int = 0
    library: Site | None = None

    def kind_at(self, tick: int) -> str:
        """A block that becomes a gradient, say, counts as one from its allocation."""
        return KINDS[_SAVED if self.kind == _OTHER and tick <= self.saved_until else self.kind]


class HolderChain(NamedTuple):
    """How the blocks of one line that no variable names were kept, at the last search."""

    site: Site
    storages: list[int]
    links: tuple[str, ...]  # From the outermost holder to the largest of them.


@dataclass(slots=True)
class DeviceMemory:
    name: str = ""
    simulated: bool = False
    capacity: int = 0
    allocated: int = 0
    reserved: int = 0
    peak_allocated: int = 0
    peak_reserved: int = 0
    peak_tick: int = 0
    peak_tensors: int = 0  # The peak with workspaces left out, which is what budgets count.
    peak_in_gap: int = 0  # By how much a peak between sampled steps passed that at `peak_tick`.
    recent_peak: int = 0  # Since the current cell began.
    by_kind: list[int] = field(default_factory=lambda: [0] * len(KINDS))
    live: dict[int, Block] = field(default_factory=dict)
    dead: deque[Block] = field(default_factory=lambda: deque(maxlen=DEAD_KEPT))
    dead_since_peak: list[Block] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    stride: int = 1  # Changes that each low and high pair of samples stands for.
    low: Sample | None = None
    high: Sample | None = None
    changes: int = 0
    by_line: dict[Site, Total] = field(default_factory=dict)  # All allocations ever.
    # Optimizer state that samples still count as other: when it was made and known, and its size.
    known_late: list[tuple[int, int, int]] = field(default_factory=list)
    chains: list[HolderChain] = field(default_factory=list)

    @property
    def held_from(self) -> int:
        """The earliest tick, but for the peak's, for which `alive_at` is complete."""
        return (self.dead[0].died or 0) if len(self.dead) == DEAD_KEPT else 0

    def alive_at(self, tick: int) -> list[Block]:
        dead = self.dead_since_peak if tick == self.peak_tick else self.dead
        return [
            block
            for block in (*self.live.values(), *dead)
            if block.born <= tick and (block.died is None or tick < block.died)
        ]

    def rest_of_peak(self) -> list[Block]:
        """A peak in a gap is broken down as the highest watched moment, and this for the rest."""
        return [Block(0, self.peak_in_gap, BETWEEN_SAMPLES, self.peak_tick, self.peak_tick + 1)]

    def timeline(self, now: int) -> list[Sample]:
        """The samples so far, ending with the present."""
        self.correct_samples()
        unfinished = _in_order(self.low, self.high) if self.low and self.high else []
        return [*self.samples, *unfinished, self._sample(now)]

    def correct_samples(self) -> None:
        """An optimizer's state is known only after its step, but counts from its first byte."""
        late, self.known_late = self.known_late, []
        if not late:
            return
        edges = sorted(
            edge for born, known, size in late for edge in ((born, size), (known + 1, -size))
        )
        ticks = [tick for tick, _ in edges]
        totals = [0, *accumulate(change for _, change in edges)]

        def corrected(sample: Sample) -> Sample:
            sizes = list(sample.by_kind)
            moved = min(totals[bisect_right(ticks, sample.tick)], sizes[_OTHER])
            sizes[_OTHER] -= moved
            sizes[_STATE] += moved
            return sample._replace(by_kind=tuple(sizes))

        self.samples = list(map(corrected, self.samples))
        if self.low and self.high:
            is_one = self.low is self.high
            self.low = corrected(self.low)
            self.high = self.low if is_one else corrected(self.high)

    def reclassify(self, block: Block, kind: int) -> None:
        self.by_kind[block.kind] -= block.nbytes
        self.by_kind[kind] += block.nbytes
        block.kind = kind

    def changed(self, tick: int) -> None:
        if self.stride == 1:
            self.samples.append(self._sample(tick))
            self.thin()
            return
        if self.low is None or self.high is None:
            self.low = self.high = self._sample(tick)
        elif self.allocated > self.high.allocated:
            self.high = self._sample(tick)
        elif self.allocated < self.low.allocated:
            self.low = self._sample(tick)
        self.changes += 1
        if self.changes >= self.stride:
            self.samples += _in_order(self.low, self.high)
            self.low = self.high = None
            self.changes = 0
            self.thin()

    def _sample(self, tick: int) -> Sample:
        # Several for each op, so it skips the Python code of a NamedTuple's constructor.
        return tuple.__new__(Sample, (tick, self.allocated, self.reserved, (*self.by_kind,)))

    def thin(self) -> None:
        """Halve the samples if there are too many, keeping the low and the high of each four."""
        if len(self.samples) < MOST_SAMPLES:
            return
        kept: list[Sample] = []
        for start in range(0, len(self.samples), 4):
            group = sorted(self.samples[start : start + 4], key=lambda sample: sample.allocated)
            kept += _in_order(group[0], group[-1])
        self.samples = kept
        self.stride = max(4, self.stride * 2)


@dataclass(slots=True)
class Memory:
    devices: dict[DeviceId, DeviceMemory] = field(default_factory=dict)
    tick: int = 0
    _by_label: dict[str, DeviceMemory] = field(default_factory=dict)  # As events name them.
    _saved: dict[int, list[tuple[DeviceMemory, Block]]] = field(default_factory=dict)  # By node.

    def device(self, label: str) -> DeviceMemory:
        """The GPU that this process's events call `label`."""
        device = self._by_label.get(label)
        if device is None:
            device = self.devices.setdefault(device_id(label), DeviceMemory())
            self._by_label[label] = device
        return device

    def in_order(self) -> list[tuple[DeviceId, DeviceMemory]]:
        return sorted(self.devices.items(), key=lambda entry: entry[0].sort_key())

    def alloc(self, event: Alloc) -> None:
        device = self._by_label.get(event.device) or self.device(event.device)
        if event.storage in device.live:
            return
        self.tick = tick = self.tick + 1
        kind = WORKSPACE if event.is_workspace else _OTHER
        device.live[event.storage] = Block(
            event.storage,
            event.nbytes,
            event.site,
            tick,
            None,
            kind,
            0,
            0,
            event.module,
            event.library,
        )
        total = device.by_line.get(event.site)
        if total is None:
            site = event.site if len(device.by_line) < MOST_ROWS else OTHER_LINES
            total = device.by_line.setdefault(site, Total())
        total.count += 1
        total.nbytes += event.nbytes
        device.by_kind[kind] += event.nbytes
        device.allocated = allocated = device.allocated + event.nbytes
        device.reserved = event.reserved
        if event.reserved > device.peak_reserved:
            device.peak_reserved = event.reserved
        if (tensors := allocated - device.by_kind[WORKSPACE]) > device.peak_tensors:
            device.peak_tensors = tensors
        if allocated > device.recent_peak:
            device.recent_peak = allocated
        if allocated > device.peak_allocated - device.peak_in_gap:
            device.peak_tick, device.peak_in_gap = tick, max(0, device.peak_allocated - allocated)
            device.peak_allocated = allocated + device.peak_in_gap
            device.dead_since_peak = device.rest_of_peak() if device.peak_in_gap else []
        device.changed(tick)

    def free(self, event: Free) -> None:
        device = self._by_label.get(event.device)
        if device is None or (block := device.live.pop(event.storage, None)) is None:
            return
        block.died = self.tick = self.tick + 1
        device.by_kind[block.kind] -= block.nbytes
        device.allocated -= block.nbytes
        device.reserved = event.reserved
        device.dead.append(block)
        if block.born <= device.peak_tick:
            device.dead_since_peak.append(block)
        device.changed(self.tick)

    def peak_reached(self, event: PeakReached) -> None:
        device = self.device(event.device)
        device.peak_reserved = max(device.peak_reserved, event.reserved)
        device.recent_peak = max(device.recent_peak, event.allocated)
        if event.allocated > device.peak_allocated:
            had_rest = device.peak_in_gap > 0
            device.peak_in_gap += event.allocated - device.peak_allocated
            device.peak_allocated = event.allocated
            device.dead_since_peak[: int(had_rest)] = device.rest_of_peak()

    def kind_assigned(self, event: KindAssigned) -> None:
        device = self._by_label.get(event.device)
        if device is not None and (block := device.live.get(event.storage)):
            if event.kind == "optimizer state" and block.kind == _OTHER:
                device.known_late.append((block.born, self.tick, block.nbytes))
                if len(device.known_late) >= MOST_SAMPLES:
                    device.correct_samples()
            device.reclassify(block, KINDS.index(event.kind))

    def owner_assigned(self, event: OwnerAssigned) -> None:
        device = self._by_label.get(event.device)
        if device is not None and (block := device.live.get(event.storage)):
            block.module = event.module

    def node_saved(self, event: NodeMade | NodeSaved) -> None:
        if not event.saved or event.node in self._saved:
            return
        blocks = [
            (device, block)
            for device in self.devices.values()
            for storage, _ in event.saved
            if (block := device.live.get(storage))
        ]
        if blocks:
            self._saved[event.node] = blocks
            self._count_saver(blocks, 1)

    def node_let_go(self, event: NodeReleased | NodeDied) -> None:
        if event.node in self._saved:
            self._count_saver(self._saved.pop(event.node), -1)

    def _count_saver(self, blocks: list[tuple[DeviceMemory, Block]], change: int) -> None:
        for device, block in blocks:
            if block.kind in (_SAVED, _OTHER) and block.died is None:
                block.savers += change
                block.saved_until = self.tick
                device.reclassify(block, _SAVED if block.savers > 0 else _OTHER)

    def recount(self) -> None:
        """Recompute each device's totals from its live blocks and what nodes have saved."""
        savers = Counter(id(block) for blocks in self._saved.values() for _, block in blocks)
        for device in self.devices.values():
            device.by_kind = [0] * len(KINDS)
            for block in device.live.values():
                if block.kind in (_SAVED, _OTHER):
                    block.savers = savers[id(block)]
                    block.kind = _SAVED if block.savers else _OTHER
                device.by_kind[block.kind] += block.nbytes
            device.allocated = sum(device.by_kind)

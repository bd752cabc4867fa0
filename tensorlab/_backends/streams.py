"""What `tensorlab.cuda` asks of a card, real or simulated: streams, events, memory, properties."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any
from uuid import UUID

from tensorlab._backends.allocator_stats import AllocatorStats
from tensorlab._backends.array_module import Array
from tensorlab._backends.interface import Gpu
from tensorlab._backends.observer import gpu_slot
from tensorlab._backends.room import Room
from tensorlab._base.devices import device
from tensorlab._base.errors import OutOfMemoryError
from tensorlab._base.modes import modes
from tensorlab._base.sizes import format_size
from tensorlab._base.spans import Span

_NO_UUID = UUID(int=0)


@dataclass(frozen=True, slots=True)
class Properties:
    """The fixed facts of a card, under PyTorch's names."""

    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    warp_size: int = 32
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 49152
    shared_memory_per_block_optin: int = 49152
    shared_memory_per_multiprocessor: int = 65536
    L2_cache_size: int = 0
    clock_rate: int = 0  # In kHz, as is the next.
    memory_clock_rate: int = 0
    memory_bus_width: int = 0  # In bits.
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    pci_domain_id: int = 0
    pci_bus_id: int = 0
    pci_device_id: int = 0
    uuid: UUID = _NO_UUID
    xcc_count: None = None  # Only AMD's cards have one.

    @property
    def gcnArchName(self) -> str:
        return self.name


class Marker(ABC):
    """A point in a queue: a recorded CUDA event. Recording again makes a new marker."""

    @abstractmethod
    def done(self) -> bool:
        """Whether the queue has passed this point."""

    @abstractmethod
    def wait(self, watched: bool) -> Span | None:
        """Hold the host until the queue has passed this point."""

    @abstractmethod
    def seconds_until(self, later: Any) -> float:
        """The time from this marker to another of the same card. Both are timed and done."""


class Queue(ABC):
    """A CUDA stream. `modes.streams[card]` is the current one, unless that is the default."""

    id: int  # 0 for a card's default stream; what `Span.stream` holds.
    handle: int  # The driver's `cudaStream_t`.
    priority: int

    @abstractmethod
    def done(self) -> bool:
        """Whether all queued work has finished."""

    @abstractmethod
    def wait(self, watched: bool) -> Span | None:
        """Hold the host until all queued work has finished."""

    @abstractmethod
    def mark(self, timed: bool) -> Marker:
        """Record the point that this queue has been filled to."""

    @abstractmethod
    def follow(self, marker: Any) -> None:
        """Make work queued from now on wait for a marker, which may be another card's."""


class Card(Gpu):
    """A whole GPU. Subclasses keep `stats` up to date in `claim`, `release` and `empty_cache`."""

    default_queue: Queue

    def __init__(self, where: device, properties: Properties) -> None:
        super().__init__(where)
        self.properties = properties
        self.name, self.capacity = properties.name, properties.total_memory
        self.stats = AllocatorStats()
        self.memory_fraction = 1.0

    # Read at every allocation, so they have no Python frame.
    allocated: Any = property(attrgetter("stats.allocated"))
    reserved: Any = property(attrgetter("stats.reserved_bytes.all.current"))

    @property
    def queue(self) -> Any:
        """This thread's current stream on this card."""
        return modes.streams.get(self) or self.default_queue

    def wait(self, watched: bool) -> Span | None:
        return self.queue.wait(watched)

    def block_size(self, block: Any) -> int:
        """What a block adds to `allocated`. Ask before its release, which may merge it."""
        return 0 if block is None else block.size

    def recount(self, blocks: list[Any]) -> None:
        """Rebuild the statistics after a Ctrl-C, from the blocks of all live storages."""
        self.stats.recount([block for block in blocks if block and block.requested], ())

    @abstractmethod
    def new_queue(self, priority: int) -> Queue:
        """A stream that does not synchronise with the default one."""

    @abstractmethod
    def wait_all(self, watched: bool) -> Span | None:
        """Hold the host until every stream of this card is empty."""

    @abstractmethod
    def free_memory(self) -> int:
        """Bytes that neither the allocator, the context nor another process holds."""

    @abstractmethod
    def empty_cache(self) -> None:
        """Give wholly free segments back to the card."""

    @abstractmethod
    def keep_for(self, block: Any, owner: Array, queue: Any) -> None:
        """Once a storage dies, hold its memory back until `queue` has done what it holds then."""

    @abstractmethod
    def can_access(self, peer: Any) -> bool:
        """Whether copies to another card go directly, without passing through the host."""

    def set_memory_fraction(self, fraction: float) -> None:
        """Cap what the allocator may reserve. A card that must tell its pool extends this."""
        self.memory_fraction = fraction

    def describe_other_memory(self) -> str | None:
        """A sentence on what holds the memory that the allocator does not, if that is known."""
        return None

    def room_for(self, nbytes: int) -> Room | None:
        """How things stand for a new tensor. Only a simulated card can know."""
        return None

    def out_of_memory(self, nbytes: int) -> OutOfMemoryError:
        """Count a failed attempt to allocate `nbytes`, and return the error that describes it."""
        self.stats.num_ooms += 1
        error = OutOfMemoryError(" ".join(filter(None, self._describe_failure(nbytes))))
        if observer := gpu_slot.observer:
            observer.ran_out_of_memory(error, self.label, nbytes)
        return error

    def _describe_failure(self, nbytes: int) -> Iterator[str | None]:
        room, free = self.room_for(nbytes), self.free_memory()
        cached = self.reserved - self.allocated
        kind = f"simulated {self.name}" if self.simulated else self.name
        # PyTorch's first figure is the segment's size too.
        tried = room.segment if room else nbytes
        yield f"CUDA out of memory. Tried to allocate {format_size(tried)}."
        yield (
            f"GPU {self.device.index} has a total capacity of {format_size(self.capacity)}"
            f" of which {format_size(free)} is free."
        )
        yield f"It is a {kind}, with {format_size(self.capacity - free)} memory in use."
        yield (
            f"Of that use, {format_size(self.allocated)} is allocated by tensors,"
            f" and {format_size(cached)} is reserved but unallocated."
        )
        yield self.describe_other_memory()
        if self.memory_fraction < 1:
            allowed = format_size(int(self.memory_fraction * self.capacity))
            yield f"{allowed} allowed by set_per_process_memory_fraction."
        if room:
            yield room.describe_segment()
        if room and room.kept_for:
            yield room.describe_piece()
        elif cached >= nbytes:
            yield (
                "The reserved memory would be enough, but fragmentation has left it in pieces"
                " between live tensors."
            )
        hopeless = room.advice_if_hopeless() if room else ""
        yield hopeless or "Delete tensors that are no longer needed, or use a smaller batch."

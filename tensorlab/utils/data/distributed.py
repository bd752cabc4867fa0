"""Dealing a dataset out among processes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sized

from tensorlab._ops.random import Generator
from tensorlab.utils.data.sampler import Key, Sampler, count_batches, shuffled

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[Key]):
    """One rank's share of the indices. Shares are made equal by repeating or dropping a few."""

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None or rank is None:
            from tensorlab import distributed

            num_replicas = distributed.get_world_size() if num_replicas is None else num_replicas
            rank = distributed.get_rank() if rank is None else rank
        if not 0 <= rank < num_replicas:
            raise ValueError(f"Invalid rank {rank}: it must be from 0 to {num_replicas - 1}")
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = count_batches(len(dataset), num_replicas, drop_last)
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle. Without this, every epoch has the same order."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:  # type: ignore[override]
        size, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        order = itertools.cycle(shuffled(size, generator) if self.shuffle else range(size))
        return itertools.islice(order, self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples

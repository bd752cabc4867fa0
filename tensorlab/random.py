"""Seeding the random number generators, and saving and restoring their state."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from tensorlab._backends.registry import backend_for, gpus
from tensorlab._base.devices import DeviceLike
from tensorlab._ops.random.generators import (
    default_generator,
    generator_of,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)

__all__ = [
    "default_generator",
    "fork_rng",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]


@contextlib.contextmanager
def fork_rng(
    devices: Iterable[DeviceLike] | None = None, enabled: bool = True, device_type: str = "cuda"
) -> Iterator[None]:
    """Put the generators of the CPU and of these GPUs (by default, all) back after the block."""
    if device_type not in ("cuda", "cpu", "meta"):
        raise RuntimeError(
            f"fork_rng: device_type must be 'cuda', 'cpu' or 'meta', not {device_type!r}"
        )
    generators = [default_generator] if enabled else []
    if enabled and device_type == "cuda":
        generators += map(generator_of, gpus() if devices is None else map(backend_for, devices))
    states = [generator._source.save() for generator in generators]
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator._source.restore(state)

"""The random state of each GPU."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tensorlab._backends import registry
from tensorlab._ops.random.generators import Generator, generator_of, seed_gpus
from tensorlab.cuda._devices import GpuLike, card_of

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


class _DefaultGenerators(Sequence[Generator]):
    """Each GPU's generator, looked up on use, since a simulation changes which GPUs there are."""

    def __len__(self) -> int:
        return len(registry.gpus())

    def __getitem__(self, index: Any) -> Any:
        return tuple(map(generator_of, registry.gpus()))[index]


default_generators = _DefaultGenerators()


def manual_seed(seed: int) -> None:
    """Seed the current GPU, if there is one."""
    if registry.gpus():
        generator_of(card_of(None)).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    """Seed every GPU, those of later simulations included."""
    seed_gpus(int(seed))


def seed() -> None:
    """Give the current GPU, if there is one, a seed from the operating system."""
    if registry.gpus():
        generator_of(card_of(None)).seed()


def seed_all() -> None:
    """Give every GPU the same seed from the operating system."""
    if registry.gpus():
        manual_seed_all(default_generators[0].seed())


def initial_seed() -> int:
    """The seed that the current GPU was last given."""
    return generator_of(card_of(None)).initial_seed()


def get_rng_state(device: GpuLike = "cuda") -> Tensor:
    """A GPU's random state, as a byte tensor on the CPU."""
    return generator_of(card_of(device)).get_state()


def get_rng_state_all() -> list[Tensor]:
    """The random state of every GPU."""
    return [generator.get_state() for generator in default_generators]


def set_rng_state(new_state: Tensor, device: GpuLike = "cuda") -> None:
    """Restore what `get_rng_state` gave."""
    generator_of(card_of(device)).set_state(new_state)


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restore what `get_rng_state_all` gave."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)

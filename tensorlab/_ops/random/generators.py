"""Generators: the CPU's, each GPU's, and those that users make."""

from __future__ import annotations

import operator
import os
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlab._backends.interface import Backend
from tensorlab._base import devices, dtypes
from tensorlab._core.tensor_base import TensorBase
from tensorlab._ops.placement.importing import tensor
from tensorlab._ops.random.mersenne import Mersenne
from tensorlab._ops.random.sources import Counter, Source

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

_FIRST_SEED = 67280421310721  # What a new generator has in PyTorch.


def _unsigned(seed: Any) -> int:
    number = operator.index(seed)
    if not -(1 << 63) <= number < 1 << 64:
        raise ValueError(f"Overflow when unpacking long: a seed must fit in 64 bits, got {seed}")
    return number % (1 << 64)


def _fresh_seed() -> int:
    return int.from_bytes(os.urandom(8)) >> 11  # It survives a trip through a float.


class Generator:
    """A stream of random numbers for one kind of device, to pass as `generator=`."""

    __module__ = "tensorlab"

    def __init__(self, device: devices.DeviceLike = "cpu") -> None:
        self._device = devices.device(device)
        if self._device.type == "meta":
            raise RuntimeError("the meta device has no generator; make one for 'cpu' or 'cuda'")
        self._source: Source = (Mersenne if self._device.type == "cpu" else Counter)(_FIRST_SEED)

    @property
    def device(self) -> devices.device:
        return self._device

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream of this seed, and return the generator."""
        self._source.restart(_unsigned(seed))
        return self

    def seed(self) -> int:
        """Start a stream that cannot be predicted, and return its seed."""
        return self.manual_seed(_fresh_seed()).initial_seed()

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        return self._source.seed

    def get_state(self) -> Tensor:
        """Where the stream is, as a CPU tensor of bytes."""
        return tensor(np.frombuffer(self._source.save(), np.uint8), device="cpu")

    def set_state(self, new_state: Tensor) -> Generator:
        """Go back to what `get_state` returned."""
        is_bytes = isinstance(new_state, TensorBase) and new_state._dtype is dtypes.uint8
        if not is_bytes or not new_state.is_cpu:
            raise TypeError("RNG state must be a torch.ByteTensor on the CPU, as from get_state()")
        self._source.restore(new_state._data.tobytes())
        return self

    def clone_state(self) -> Generator:
        """A new generator at the same place in the same stream."""
        return Generator(self._device).set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self._device,), self._source.save()

    def __setstate__(self, state: bytes) -> None:
        self._source.restore(state)


default_generator = Generator().manual_seed(_fresh_seed())

_gpu_generators: weakref.WeakKeyDictionary[Backend, Generator] = weakref.WeakKeyDictionary()
_gpu_seed: int | None = None  # For GPUs that have not drawn yet.


def generator_of(backend: Backend) -> Generator:
    """A device's default generator."""
    if not backend.is_gpu:
        return default_generator
    found = _gpu_generators.get(backend)
    if found is None:
        seed = _fresh_seed() if _gpu_seed is None else _gpu_seed
        found = _gpu_generators.setdefault(backend, Generator(backend.device).manual_seed(seed))
    return found


def seed_gpus(seed: int) -> None:
    """Seed every GPU, present or simulated later, without looking for any."""
    global _gpu_seed
    _gpu_seed = _unsigned(seed)
    for generator in list(_gpu_generators.values()):
        generator.manual_seed(seed)


def source_for(backend: Backend, generator: Generator | None) -> Source:
    """The stream that an op on this device draws from."""
    if generator is None:
        return generator_of(backend)._source
    if not isinstance(generator, Generator):
        raise TypeError(f"generator must be a torch.Generator, not {type(generator).__name__}")
    kind = backend.device.type
    if kind not in ("meta", generator.device.type):
        raise RuntimeError(
            f"Expected a '{kind}' device type for generator but found '{generator.device.type}'. "
            f"Make it with Generator(device='{kind}')."
        )
    return generator._source


def manual_seed(seed: int) -> Generator:
    """Seed the CPU and every GPU, and return the CPU's generator."""
    seed_gpus(int(seed))
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Seed the CPU and every GPU with a number that cannot be predicted, and return it."""
    return manual_seed(_fresh_seed()).initial_seed()


def initial_seed() -> int:
    """The seed of the CPU's default generator."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The state of the CPU's default generator."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Put the CPU's default generator back to what `get_rng_state` returned."""
    default_generator.set_state(new_state)

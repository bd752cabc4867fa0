"""Remembers the one kernel that a chain's gradient formulas fuse into, and launches it directly.

Deferring the formulas again in every backward pass would cost more than their fusion saves.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from tensorlab._core.dispatch import apply
from tensorlab._core.interceptor import Interceptor
from tensorlab._core.tensor_base import TensorBase
from tensorlab._core.tensor_key import key_of
from tensorlab.compiler._launch import Fused, Launch

_MOST_KINDS = 1024


class _Slot(NamedTuple):
    """A position among the inputs and then the kernel's results."""

    at: int


class _Replay(NamedTuple):
    launch: Launch  # Without its arrays.
    operands: list[Any]  # Slots and numbers.
    returned: list[_Slot | None]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        operands = [inputs[each.at] if type(each) is _Slot else each for each in self.operands]
        values = [*inputs, *apply(Fused, self.launch.on(operands), *operands)]
        return [None if each is None else values[each.at] for each in self.returned]


class _Witness(Interceptor):
    """Notes the calls that are left once fusion has had its turn."""

    only_watches = True

    def __init__(self) -> None:
        self.launches: list[tuple[Launch, Sequence[Any], Sequence[Any]]] = []
        self.saw_others = False

    def apply(self, op: Any, *args: Any) -> Any:
        if op is not Fused:
            return self.create()
        self.launches.append((args[0], args[1:], results := apply(op, *args)))
        return results

    def create(self, *args: Any) -> Any:
        self.saw_others = True
        return NotImplemented

    def apply_into(self, *args: Any) -> Any:
        return self.create()

    def replay_of(self, inputs: Sequence[Any], returned: Sequence[Any]) -> _Replay | None:
        if self.saw_others or len(self.launches) != 1:
            return None
        ((launch, operands, results),) = self.launches
        tensors = [each for each in enumerate([*inputs, *results]) if _is_tensor(each[1])]
        slots = {id(tensor._data): _Slot(at) for at, tensor in tensors}
        used = {id(each._data) for each in (*operands, *returned) if _is_tensor(each)}
        # Inputs that share their memory now may not next time.
        if len(slots) < len(tensors) or not slots.keys() >= used:
            return None

        def placed(values: Sequence[Any]) -> list[Any]:
            return [slots[id(each._data)] if _is_tensor(each) else each for each in values]

        return _Replay(launch.on(()), placed(operands), placed(returned))


def _is_tensor(value: Any) -> bool:
    return isinstance(value, TensorBase)


_replays: dict[Hashable, _Replay] = {}


def replayed(kind: Hashable, inputs: Sequence[Any], compute: Callable[[], Any]) -> Any:
    """What `compute` returns, which must depend on `kind` and `inputs` alone."""
    # Formulas may work on the numbers, so those count by value. `repr` tells -0.0 from 0.0.
    key = kind, *[key_of(each) if _is_tensor(each) else repr(each) for each in inputs]
    if (replay := _replays.get(key)) is not None:
        return replay.run(inputs)
    witness = _Witness()
    returned = witness.run(compute)
    if (replay := witness.replay_of(inputs, returned)) is not None:
        if len(_replays) >= _MOST_KINDS:
            _replays.clear()
        _replays[key] = replay
    return returned

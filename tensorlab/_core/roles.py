"""Tells the lab what a storage is for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.events import Role
from tensorlab._core.notes import Note, note_on

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


def take_role(tensor: Tensor, role: Role) -> Note:
    """The first role sticks. Only the GPUs' memory is sorted by it."""
    storage = tensor._storage
    note = storage.note
    if type(note) is not Note:
        note = note_on(storage)
    if note.role is None:
        note.role = role
        if storage.backend.is_gpu:
            bus.emit(events.RoleTaken(note.id, storage.backend.label, role))
    return note


def is_parameter(tensor: Tensor) -> bool:
    kind: type = type(tensor)
    return _is_parameter_class(kind)


@lru_cache(maxsize=64)
def _is_parameter_class(kind: type) -> bool:
    return any(base.__name__ == "Parameter" for base in kind.__mro__)


def parts_of(module: Any) -> Iterator[tuple[str, Any]]:
    """A module and those inside it, each once, with their paths."""
    found, seen = [("", module)], {id(module)}
    for path, part in found:
        yield path, part
        for name, child in list(part._modules.items()):  # A reader's thread may be looking.
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                found.append((f"{path}.{name}" if path else name, child))


def survey(module: Any, mark: Callable[[Any, Role], object] = take_role) -> dict[int, str]:
    """Mark a model's parameters as such, and return its parts' paths by `id`."""
    paths = {}
    for path, part in parts_of(module):
        paths[id(part)] = path
        for parameter in part._parameters.values():
            if parameter is not None:
                mark(parameter, "parameter")
    return paths

"""Tells the lab what a storage is for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.events import Role
from tensorlab._core.notes import note_on

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


def take_role(tensor: Tensor, role: Role) -> None:
    storage = tensor._storage
    if role == "gradient" and not storage.backend.is_gpu:
        return  # Only the GPUs' memory is sorted by kind.
    note = note_on(storage)
    if note.role is None:
        note.role = role
        if storage.backend.is_gpu:
            bus.emit(events.RoleTaken(note.id, storage.backend.label, role))


def is_parameter(tensor: Tensor) -> bool:
    kind: type = type(tensor)
    return _is_parameter_class(kind)


@lru_cache(maxsize=64)
def _is_parameter_class(kind: type) -> bool:
    return any(base.__name__ == "Parameter" for base in kind.__mro__)


def _parts(module: Any) -> Iterator[tuple[str, Any]]:
    """A module and those inside it, each once, with their paths."""
    found, seen = [("", module)], {id(module)}
    for path, part in found:
        yield path, part
        for name, child in part._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                found.append((f"{path}.{name}" if path else name, child))


def survey(module: Any, mark: Callable[[Any, Role], None] = take_role) -> dict[int, str]:
    """Mark a model's parameters as such, and return its parts' paths by `id`."""
    paths = {}
    for path, part in _parts(module):
        paths[id(part)] = path
        for parameter in part._parameters.values():
            if parameter is not None:
                mark(parameter, "parameter")
    return paths

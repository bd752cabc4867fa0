"""Lists of users' callbacks that can be removed again."""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict
from typing import Any

_ids = itertools.count()


class RemovableHandle:
    """Takes a hook off again, by `remove()` or at the end of a `with` block."""

    def __init__(self, hooks_dict: OrderedDict[int, Any], *, extra_dict: Any = None) -> None:
        self.id = next(_ids)
        extras = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or []
        self._tables = [weakref.ref(table) for table in (hooks_dict, *extras)]

    def remove(self) -> None:
        for reference in self._tables:
            if (table := reference()) is not None:
                table.pop(self.id, None)

    def __getstate__(self) -> tuple[int, list[Any]]:
        return self.id, [table for reference in self._tables if (table := reference()) is not None]

    def __setstate__(self, state: tuple[int, list[Any]]) -> None:
        self.id, self._tables = state[0], [weakref.ref(table) for table in state[1]]

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Hooks(OrderedDict[int, Any]):
    """Callbacks in the order that they run."""

    def add(self, hook: Any, prepend: bool = False) -> RemovableHandle:
        if not callable(hook):
            raise TypeError(f"a hook must be callable, got {type(hook).__name__}")
        handle = RemovableHandle(self)
        while handle.id in self:  # Unpickled hooks were numbered by another process.
            handle = RemovableHandle(self)
        self[handle.id] = hook
        if prepend:
            self.move_to_end(handle.id, last=False)
        return handle

    def listed(self) -> tuple[Any, ...]:
        """A copy to loop over, since a hook may remove itself."""
        return tuple(self.values())

"""Which module calls an op is inside."""

from __future__ import annotations

import weakref
from typing import Any

from tensorlab._base.events import Scope
from tensorlab._core.notes import next_id
from tensorlab._core.roles import parts_of


class ModuleCall:
    """One call of a module. Few are ever asked for their scopes, so those are worked out late."""

    __slots__ = ("key", "kind", "outer", "scopes")

    key: int  # The module's `id`.
    kind: str
    outer: ModuleCall | None
    scopes: tuple[Scope, ...] | None


class OutermostCall(ModuleCall):
    __slots__ = ("_model", "_paths")

    def __init__(self, model: Any) -> None:
        self.key, self.kind, self.outer = id(model), type(model).__name__, None
        self.scopes = (Scope("", self.kind, next_id()),)
        self._model = weakref.ref(model)
        self._paths: dict[int, str] | None = None

    def path_of(self, call: ModuleCall) -> str:
        if self._paths is None:
            model = self._model()
            self._paths = {} if model is None else {id(part): at for at, part in parts_of(model)}
        return self._paths.get(call.key, call.kind)


def scopes_of(call: ModuleCall | None) -> tuple[Scope, ...]:
    """Outermost first."""
    if call is None:
        return ()
    if call.scopes is None:
        outermost: Any = call
        while outermost.outer is not None:
            outermost = outermost.outer
        call.scopes = (*scopes_of(call.outer), Scope(outermost.path_of(call), call.kind, next_id()))
    return call.scopes

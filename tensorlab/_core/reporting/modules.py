"""Modules called and moved."""

from __future__ import annotations

from threading import get_ident
from typing import TYPE_CHECKING, Any

from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.events import Scope
from tensorlab._base.sites import user_site
from tensorlab._core.notes import (
    next_id,
)
from tensorlab._core.reporting import context
from tensorlab._core.reporting.nodes import bury_nodes
from tensorlab._core.roles import is_parameter, survey, take_role

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


def module_entered(module: Any) -> None:
    """A module was called."""
    thread, kind = context.thread, type(module).__name__
    if not thread.scopes:
        bury_nodes()
        thread.paths = survey(module)
    key = id(module)
    thread.scopes += (Scope(thread.paths.get(key, kind), kind, next_id()),)
    thread.calls.append(key)  # With no call since the last line, at which a Ctrl-C could come.
    bus.emit(events.ModuleEntered(thread.scopes, user_site(), get_ident()))


def module_left(module: Any) -> None:
    """A module's call ended, with an error or without."""
    thread = context.thread
    if thread.calls and thread.calls[-1] == id(module):  # Or listening began inside the call.
        bus.emit(events.ModuleLeft(thread.scopes, get_ident()))
        del thread.calls[-1]
        thread.scopes = thread.scopes[:-1]


def module_moved(module: Any) -> None:
    """`Module.to` or one of its kin ended."""
    survey(module)


def data_assigned(tensor: Tensor) -> None:
    """A tensor's `.data` was set, as when a module moves."""
    if is_parameter(tensor):
        take_role(tensor, "parameter")

"""Modules called and moved."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.modes import modes
from tensorlab._base.sites import user_site
from tensorlab._core.reporting import context
from tensorlab._core.reporting.scopes import ModuleCall, OutermostCall, scopes_of
from tensorlab._core.reporting.turns import turns
from tensorlab._core.reporting.watches import bury_nodes
from tensorlab._core.roles import is_parameter, survey, take_role

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

_MODELS_KEPT = 256


def module_entered(module: Any) -> None:
    """A module was called."""
    thread = context.thread
    outer = thread.call
    if outer is None:
        bury_nodes()
        _meet(module, thread.models)
        call: ModuleCall = OutermostCall(module)
    else:
        call = ModuleCall()
        call.key, call.kind, call.outer, call.scopes = (
            id(module),
            type(module).__name__,
            outer,
            None,
        )
    thread.call = call
    if outer is None or thread.has_waited:
        thread.has_waited = False
        bus.emit(events.ModuleEntered(scopes_of(call), user_site(), thread.ident))


def _meet(model: Any, known: dict[int, weakref.ref[Any]]) -> None:
    """A model may have been built while nobody listened."""
    if id(model) not in known or known[id(model)]() is not model:
        if len(known) >= _MODELS_KEPT:
            known.clear()
        survey(model)
        known[id(model)] = weakref.ref(model)


def module_left(module: Any) -> None:
    """A module's call ended, with an error or without."""
    thread = context.thread
    call = thread.call
    if call is None or call.key != id(module):  # Listening began inside the call.
        return
    if call.outer is None:
        event = events.ModuleLeft(scopes_of(call), thread.ident)
        if modes.grad_enabled:
            turns.offer("left", event)
        else:  # It made no node, so turns are alike however many such calls they have.
            bus.emit(event)
    thread.call = call.outer


def module_moved(module: Any) -> None:
    """`Module.to` or one of its kin ended."""
    survey(module)


def data_assigned(tensor: Tensor) -> None:
    """A tensor's `.data` was set, as when a module moves."""
    if is_parameter(tensor):
        take_role(tensor, "parameter")

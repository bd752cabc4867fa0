"""Errors that the lab can explain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.sites import user_site
from tensorlab._core import any_engine, probes
from tensorlab._core.notes import operand_of
from tensorlab._core.reporting.nodes import flush_graph

if TYPE_CHECKING:
    from tensorlab._core.graph import Node


def failed(
    error: BaseException, kind: Any, op: str, args: Sequence[Any], node: Node | None = None
) -> None:
    """An error is about to be raised; a listener may add to its text."""

    def describe() -> events.Failed:
        flush_graph()
        operands = tuple(operand_of(arg) for arg in args if probes.is_tensor(arg))
        event = events.Failed(kind, op, user_site(), [], operands, node._sequence if node else 0)
        if kind == "out-of-memory":
            event.device, event.nbytes = getattr(error, "_request", ("", 0))
        return event

    any_engine.report_failure(bus, error, describe)

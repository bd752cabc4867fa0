"""Errors that the lab can explain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorlab._backends.streams import out_of_memory_hooks
from tensorlab._base.bus import bus
from tensorlab._base.events import Failed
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
    operands = tuple(operand_of(arg) for arg in args if probes.is_tensor(arg))
    _report(error, Failed(kind, op, user_site(), [], operands, node._sequence if node else 0))


def _ran_out_of_memory(error: BaseException, device: str, nbytes: int) -> None:
    """A real card can fail in any call, so this hears of it from the card and not from callers."""
    if bus.active:
        _report(error, Failed("out-of-memory", "", user_site(), [], device=device, nbytes=nbytes))


def _report(error: BaseException, event: Failed) -> None:
    flush_graph()
    any_engine.report_failure(bus, error, lambda: event)


out_of_memory_hooks.append(_ran_out_of_memory)

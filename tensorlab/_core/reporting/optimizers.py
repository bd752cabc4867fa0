"""Optimizers' steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorlab._base import events
from tensorlab._base.bus import bus
from tensorlab._base.sites import user_site
from tensorlab._core import probes
from tensorlab._core.notes import id_of, next_id, operand_of
from tensorlab._core.reporting.context import wishes
from tensorlab._core.roles import take_role

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


def optimizer_step_started(optimizer: Any) -> None:
    """`Optimizer.step` was called."""
    bus.emit(events.StepStarted(_optimizer_id(optimizer), user_site()))


def optimizer_step_ended(optimizer: Any) -> None:
    """`Optimizer.step` returned."""
    fed, starved, on_gpu = [], [], False
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            take_role(parameter, "parameter")
            on_gpu |= parameter._storage.backend.is_gpu
            if parameter._grad is not None:
                fed.append(parameter._id or id_of(parameter))
                if wishes.values:
                    _check_stepped(parameter, type(optimizer).__name__)
            elif parameter._leaf is not None and parameter._leaf.requires_grad:
                starved.append(operand_of(parameter))
    for state in optimizer.state.values() if on_gpu else ():
        for value in state.values() if isinstance(state, dict) else (state,):
            for each in value if isinstance(value, list) else (value,):
                if probes.is_tensor(each):
                    take_role(each, "optimizer state")
    bus.emit(events.StepEnded(_optimizer_id(optimizer), tuple(fed), tuple(starved), user_site()))


def _check_stepped(parameter: Tensor, optimizer: str) -> None:
    operands = parameter, parameter._grad
    for found in probes.non_finite(f"{optimizer}.step", operands, (parameter,), user_site(), None):
        bus.emit(found)


def _optimizer_id(optimizer: Any) -> int:
    return vars(optimizer).get("_id") or vars(optimizer).setdefault("_id", next_id())

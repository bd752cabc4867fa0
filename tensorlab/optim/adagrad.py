"""Adagrad."""

from __future__ import annotations

from tensorlab._ops.optim.adaptive import AdagradSettings, AdagradUpdate
from tensorlab._tensor import Tensor
from tensorlab.optim._fused import (
    FusedOptimizer,
    Group,
    Row,
    check_at_least_zero,
    filled_like,
    host_cell,
)
from tensorlab.optim.optimizer import Params

__all__ = ["Adagrad"]


class Adagrad(FusedOptimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    _update, _settings_type = AdagradUpdate, AdagradSettings

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        check_at_least_zero(
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
        )
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)
        for group in self.param_groups:
            for parameter in group["params"]:
                self._start(group, parameter)

    def _start(self, group: Group, parameter: Tensor) -> None:
        state = self.state[parameter]
        if "sum" not in state:
            host_cell(state, "step", 0)
            state["sum"] = filled_like(parameter, group["initial_accumulator_value"])

    def _advance(self, group: Group, parameter: Tensor) -> Row:
        self._start(group, parameter)
        return self._counted(parameter, "sum")

    def _temporaries(self, group: Group) -> int:
        return super()._temporaries(group) + 1

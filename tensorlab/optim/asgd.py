"""ASGD."""

from __future__ import annotations

from tensorlab._ops.optim.asgd import AsgdSettings, AsgdUpdate
from tensorlab._tensor import Tensor
from tensorlab.optim._fused import FusedOptimizer, Group, Row, check_at_least_zero, host_cell
from tensorlab.optim.optimizer import Params

__all__ = ["ASGD"]


class ASGD(FusedOptimizer):
    """Gradient descent that keeps the average of the parameters since step `t0`, as state "ax"."""

    _update, _settings_type = AsgdUpdate, AsgdSettings

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        check_at_least_zero(lr=lr, weight_decay=weight_decay)
        defaults = {
            "lr": lr,
            "lambd": lambd,
            "alpha": alpha,
            "t0": t0,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _advance(self, group: Group, parameter: Tensor) -> Row:
        step, average = self._counted(parameter, "ax")
        state, lr = self.state[parameter], float(group["lr"])
        rate, weight = host_cell(state, "eta", lr), host_cell(state, "mu", 1)
        current = float(rate), float(weight)
        rate[()] = lr / (1 + group["lambd"] * lr * step) ** group["alpha"]
        weight[()] = 1 / max(1, step - group["t0"])
        return current, average

"""Adadelta."""

from __future__ import annotations

from tensorlab._ops.optim.adaptive import AdadeltaSettings, AdadeltaUpdate
from tensorlab._tensor import Tensor
from tensorlab.optim._fused import FusedOptimizer, Group, Row, check_at_least_zero
from tensorlab.optim.optimizer import Params

__all__ = ["Adadelta"]


class Adadelta(FusedOptimizer):
    """Scales the gradient by the size of recent changes over the size of recent gradients."""

    _update, _settings_type = AdadeltaUpdate, AdadeltaSettings

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        check_at_least_zero(lr=lr, eps=eps, weight_decay=weight_decay)
        if not 0 <= rho <= 1:
            raise ValueError(f"Invalid rho value: {rho}; use 0 <= rho <= 1")
        defaults = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "capturable": capturable,
            "foreach": foreach,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _advance(self, group: Group, parameter: Tensor) -> Row:
        return self._counted(parameter, "square_avg", "acc_delta")

    def _temporaries(self, group: Group) -> int:
        return super()._temporaries(group) + 1

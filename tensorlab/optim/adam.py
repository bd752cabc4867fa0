"""Adam and AdamW."""

from __future__ import annotations

from typing import Any

from tensorlab._ops.optim.adam import AdamSettings, AdamUpdate
from tensorlab._tensor import Tensor
from tensorlab.optim._fused import (
    FusedOptimizer,
    Group,
    blank_like,
    check_at_least_zero,
    check_betas,
    count_step,
)
from tensorlab.optim.optimizer import Params

__all__ = ["Adam", "AdamW"]


class Adam(FusedOptimizer):
    """Steps along a running mean of the gradient, divided by its running root mean square."""

    _update = AdamUpdate

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        check_at_least_zero(lr=lr, eps=eps, weight_decay=weight_decay)
        check_betas(betas)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _settings(self, group: Group) -> AdamSettings:
        numbers = map(float, (group["lr"], *group["betas"], group["eps"], group["weight_decay"]))
        return AdamSettings._make((*numbers, group["decoupled_weight_decay"], group["maximize"]))

    def _advance(self, group: Group, parameter: Tensor) -> tuple[float, list[Tensor | None]]:
        state = self.state[parameter]
        step = count_step(state)
        for name in ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 2 + bool(group["amsgrad"])]:
            if name not in state:
                state[name] = blank_like(parameter).zero_()
        largest = state["max_exp_avg_sq"] if group["amsgrad"] else None
        return step, [state["exp_avg"], state["exp_avg_sq"], largest]

    def _temporaries(self, group: Group) -> int:
        decays_gradient = group["weight_decay"] and not group["decoupled_weight_decay"]
        return 1 + bool(decays_gradient or group["maximize"] or group["foreach"] is False)


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly, and not through the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options
        )

"""Adamax."""

from __future__ import annotations

from tensorlab._ops.optim.adam_variants import AdamaxSettings, AdamaxUpdate
from tensorlab._tensor import Tensor
from tensorlab.optim._fused import FusedOptimizer, Group, Row, check_at_least_zero, check_betas
from tensorlab.optim.optimizer import Params

__all__ = ["Adamax"]


class Adamax(FusedOptimizer):
    """Adam with a decaying maximum in place of the root mean square."""

    _update, _settings_type = AdamaxUpdate, AdamaxSettings

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        check_at_least_zero(lr=lr, eps=eps, weight_decay=weight_decay)
        check_betas(betas)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _advance(self, group: Group, parameter: Tensor) -> Row:
        return self._counted(parameter, "exp_avg", "exp_inf")

"""RAdam."""

from __future__ import annotations

from tensorlab._ops.optim.adam_variants import MomentSettings, RadamUpdate
from tensorlab._tensor import Tensor
from tensorlab.optim._fused import FusedOptimizer, Group, Row, check_at_least_zero, check_betas
from tensorlab.optim.optimizer import Params

__all__ = ["RAdam"]


class RAdam(FusedOptimizer):
    """Adam that steps by momentum alone until its estimate of the variance can be trusted."""

    _update, _settings_type = RadamUpdate, MomentSettings

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        check_at_least_zero(lr=lr, eps=eps, weight_decay=weight_decay)
        check_betas(betas)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "decoupled_weight_decay": decoupled_weight_decay,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _advance(self, group: Group, parameter: Tensor) -> Row:
        return self._counted(parameter, "exp_avg", "exp_avg_sq")

"""NAdam."""

from __future__ import annotations

from tensorlab._ops.optim.adam_variants import MomentSettings, NadamUpdate
from tensorlab._tensor import Tensor
from tensorlab.optim._fused import (
    FusedOptimizer,
    Group,
    Row,
    check_at_least_zero,
    check_betas,
    host_cell,
)
from tensorlab.optim.optimizer import Params

__all__ = ["NAdam"]


class NAdam(FusedOptimizer):
    """Adam with Nesterov's momentum, which grows over the first steps."""

    _update, _settings_type = NadamUpdate, MomentSettings

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        check_at_least_zero(
            lr=lr, eps=eps, weight_decay=weight_decay, momentum_decay=momentum_decay
        )
        check_betas(betas)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _advance(self, group: Group, parameter: Tensor) -> Row:
        step, state = self._counted(parameter, "exp_avg", "exp_avg_sq")
        now, following = (
            float(group["betas"][0]) * (1 - 0.5 * 0.96 ** (at * group["momentum_decay"]))
            for at in (step, step + 1)
        )
        cell = host_cell(self.state[parameter], "mu_product", 1)
        cell *= now
        product = float(cell)
        return (step, (1 - now) / (1 - product), following / (1 - product * following)), state

"""RMSprop."""

from __future__ import annotations

from tensorlab._ops.optim.adaptive import RmspropSettings, RmspropUpdate
from tensorlab._tensor import Tensor
from tensorlab.optim._fused import FusedOptimizer, Group, Row, check_at_least_zero
from tensorlab.optim.optimizer import Params

__all__ = ["RMSprop"]


class RMSprop(FusedOptimizer):
    """Divides the gradient by its running root mean square."""

    _update, _settings_type = RmspropUpdate, RmspropSettings

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        check_at_least_zero(
            lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum
        )
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _advance(self, group: Group, parameter: Tensor) -> Row:
        velocity = "momentum_buffer" if group["momentum"] > 0 else None
        mean = "grad_avg" if group["centered"] else None
        return self._counted(parameter, "square_avg", velocity, mean)

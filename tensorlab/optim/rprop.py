"""Rprop."""

from __future__ import annotations

from tensorlab._ops.optim.rprop import RpropSettings, RpropUpdate
from tensorlab._tensor import Tensor
from tensorlab.optim._fused import FusedOptimizer, Group, Row, check_at_least_zero, filled_like
from tensorlab.optim.optimizer import Params

__all__ = ["Rprop"]


class Rprop(FusedOptimizer):
    """Steps by the gradient's sign, further while it holds and less far when it flips."""

    _update, _settings_type = RpropUpdate, RpropSettings

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        check_at_least_zero(lr=lr)
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Invalid eta values: {etas}; use 0 < etas[0] < 1 < etas[1]")
        defaults = {
            "lr": lr,
            "etas": etas,
            "step_sizes": step_sizes,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _advance(self, group: Group, parameter: Tensor) -> Row:
        if "step_size" not in self.state[parameter]:
            self.state[parameter]["step_size"] = filled_like(parameter, float(group["lr"]))
        return self._counted(parameter, "prev", "step_size")

    def _temporaries(self, group: Group) -> int:
        return 1

"""Ready-made parametrizations."""

from __future__ import annotations

from functools import partial
from typing import Any

from tensorlab import Tensor
from tensorlab.nn import functional as F
from tensorlab.nn.modules.module import Module
from tensorlab.nn.utils._weight_hooks import (
    Layer,
    as_matrix,
    check_iterations,
    largest_stretch,
    norm_except,
    output_dim,
    random_directions,
)
from tensorlab.nn.utils.parametrize import register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

_WARM_UP = 15  # Steps of power iteration before the first use.


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, length: Tensor, direction: Tensor) -> Tensor:
        return direction * (length / norm_except(direction, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norm_except(weight, self.dim), weight.detach()


def _rename_older_keys(
    name: str, module: Module, state_dict: dict[str, Any], prefix: str, *rest: Any
) -> None:
    """Read a checkpoint that was saved under `nn.utils.weight_norm`."""
    for index, older in enumerate((f"{prefix}{name}_g", f"{prefix}{name}_v")):
        if older in state_dict:
            state_dict[f"{prefix}parametrizations.{name}.original{index}"] = state_dict.pop(older)


def weight_norm(module: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Learn a weight as a length and a direction."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(partial(_rename_older_keys, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        check_iterations(n_power_iterations)
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        if weight.ndim > 1:
            u, v = random_directions(as_matrix(weight.detach(), dim), eps)
            self.register_buffer("_u", u)
            self.register_buffer("_v", v)
            self._stretch(weight, _WARM_UP)

    def _stretch(self, weight: Tensor, steps: int) -> Tensor:
        return largest_stretch(as_matrix(weight, self.dim).t(), self._v, self._u, steps, self.eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        return weight / self._stretch(weight, self.n_power_iterations * self.training)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight


def spectral_norm(
    module: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """Divide a weight by a running estimate of its largest singular value."""
    norm = _SpectralNorm(getattr(module, name), n_power_iterations, output_dim(module, dim), eps)
    return register_parametrization(module, name, norm)

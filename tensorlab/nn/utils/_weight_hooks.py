"""A module's weight, worked out from other parameters before each call."""

from __future__ import annotations

from typing import Any, TypeVar

from tensorlab import Tensor, no_grad
from tensorlab.nn import functional as F
from tensorlab.nn.modules.conv import _ConvTransposeNd
from tensorlab.nn.modules.module import Module
from tensorlab.nn.parameter import Parameter

Layer = TypeVar("Layer", bound=Module)


def norm_except(weight: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice along `dim`, or of the whole. PyTorch reads -1 as None."""
    if dim is None or dim == -1:
        return weight.norm()
    others = [axis for axis in range(weight.ndim) if axis != dim % weight.ndim]
    return weight.norm(2, others, keepdim=True) if others else weight.abs()


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def output_dim(module: Module, dim: int | None) -> int:
    return int(isinstance(module, _ConvTransposeNd)) if dim is None else dim


def random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    return [F.normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


def largest_stretch(matrix: Tensor, u: Tensor, v: Tensor, steps: int, eps: float) -> Tensor:
    """Estimate the largest singular value. Power iteration improves `u` and `v` in place."""
    with no_grad():
        for _ in range(steps):
            v.copy_(F.normalize(matrix.t().mv(u), dim=0, eps=eps))
            u.copy_(F.normalize(matrix.mv(v), dim=0, eps=eps))
    # Copies, since a second forward pass before the backward one overwrites them.
    return u.clone().dot(matrix.mv(v.clone()))


class _Derived:
    """The forward pre-hook that sets the weight."""

    suffixes: tuple[str, ...]

    def __init__(self, name: str, dim: Any) -> None:
        self.name, self.dim = name, dim

    def compute(self, module: Module, refine: bool) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute(module, module.training))

    def take_weight(self, module: Module) -> Any:
        weight = getattr(module, self.name)
        if not isinstance(weight, Parameter):
            raise RuntimeError(f"{self.name} is not a parameter, or has been normalised already")
        delattr(module, self.name)
        return weight

    @classmethod
    def remove(cls, module: Layer, name: str) -> Layer:
        for key, entry in list(module._forward_pre_hooks.items()):
            hook = entry.function
            if isinstance(hook, cls) and hook.name == name:
                weight = hook.compute(module, False).detach()
                for suffix in ("", *cls.suffixes):
                    delattr(module, name + suffix)
                module.register_parameter(name, Parameter(weight))
                del module._forward_pre_hooks[key]
                return module
        raise ValueError(f"no such norm of {name!r} was found in {module}")


class _WeightNorm(_Derived):
    suffixes = ("_g", "_v")

    def compute(self, module: Module, refine: bool) -> Tensor:
        length, direction = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        return direction * (length / norm_except(direction, self.dim))


class _SpectralNorm(_Derived):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, name: str, dim: int, steps: int, eps: float) -> None:
        super().__init__(name, dim)
        self.steps, self.eps = steps, eps

    def compute(self, module: Module, refine: bool) -> Tensor:
        weight, u, v = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        matrix = as_matrix(weight, self.dim)
        return weight / largest_stretch(matrix, u, v, self.steps * refine, self.eps)


def weight_norm(module: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Learn a weight as a length, `weight_g`, and a direction, `weight_v`."""
    hook = _WeightNorm(name, dim)
    weight = hook.take_weight(module).detach()
    module.register_parameter(f"{name}_g", Parameter(norm_except(weight, dim)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: Layer, name: str = "weight") -> Layer:
    """Undo `weight_norm`, keeping the weight's present value."""
    return _WeightNorm.remove(module, name)


def check_iterations(count: int) -> None:
    if count <= 0:
        raise ValueError(f"Expected n_power_iterations to be positive, but got {count}")


def spectral_norm(
    module: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """Divide a weight by a running estimate of its largest singular value."""
    check_iterations(n_power_iterations)
    hook = _SpectralNorm(name, output_dim(module, dim), n_power_iterations, eps)
    weight = hook.take_weight(module)
    u, v = random_directions(as_matrix(weight.detach(), hook.dim), eps)
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    setattr(module, name, weight.data)
    module.register_forward_pre_hook(hook)
    return module


def remove_spectral_norm(module: Layer, name: str = "weight") -> Layer:
    """Undo `spectral_norm`, keeping the weight's present value."""
    return _SpectralNorm.remove(module, name)

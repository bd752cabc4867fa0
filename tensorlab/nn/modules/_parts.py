"""What the layers share in making and printing their parameters."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import tensorlab
from tensorlab import Tensor
from tensorlab.nn import init
from tensorlab.nn.modules.module import Module
from tensorlab.nn.parameter import Parameter

Device: TypeAlias = tensorlab.device | str | int | None
Dtype: TypeAlias = tensorlab.dtype | None


def new_parameter(shape: Sequence[int], device: Device, dtype: Dtype) -> Parameter:
    """A parameter whose values are not set yet."""
    return Parameter(tensorlab.empty(tuple(shape), device=device, dtype=dtype))


def add_parameter(
    module: Module, name: str, present: bool, shape: Sequence[int], device: Device, dtype: Dtype
) -> None:
    """Register a parameter that a layer may go without; then its attribute is None."""
    module.register_parameter(name, new_parameter(shape, device, dtype) if present else None)


def reset_by_fan_in(weight: Tensor, bias: Tensor | None) -> None:
    """Draw both uniformly within `1 / sqrt(fan_in)` of zero."""
    init.kaiming_uniform_(weight, a=math.sqrt(5))
    if bias is not None:
        fan_in = math.prod(weight.shape[1:])
        bound = 1 / math.sqrt(fan_in) if fan_in else 0
        init.uniform_(bias, -bound, bound)


def reset_to_identity(weight: Tensor | None, bias: Tensor | None) -> None:
    if weight is not None:
        init.ones_(weight)
    if bias is not None:
        init.zeros_(bias)


def repeated(value: Any, count: int) -> tuple[Any, ...]:
    """One value for each dimension, from either that or one for them all."""
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def settings(module: Module, *always: str, **unless: Any) -> str:
    """Attributes as `name=value`: the first kind always, the second unless it has this value."""
    changed = [name for name, usual in unless.items() if getattr(module, name) != usual]
    return ", ".join(f"{name}={getattr(module, name)}" for name in (*always, *changed))


def joined(*parts: Any) -> str:
    return ", ".join(str(part) for part in parts if part != "")

"""All of a model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

import tensorlab
from tensorlab import Tensor

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def _on_one_device(parameters: Iterable[Tensor]) -> list[Tensor]:
    listed = list(parameters)
    devices = sorted({str(each.device) for each in listed})
    if len(devices) > 1:
        raise TypeError(f"Found parameters on different devices: {', '.join(devices)}")
    return listed


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Join the flattened parameters."""
    return tensorlab.cat([each.reshape(-1) for each in _on_one_device(parameters)])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Point each parameter at its part of the vector."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"expected a Tensor, but got {type(vec).__name__}")
    listed = _on_one_device(parameters)
    sizes = [each.numel() for each in listed]
    if len(vec) < sum(sizes):
        raise RuntimeError(f"the parameters have {sum(sizes)} elements, and the vector {len(vec)}")
    for parameter, part in zip(listed, vec.detach()[: sum(sizes)].split(sizes), strict=True):
        parameter.data = part.view(parameter.shape)

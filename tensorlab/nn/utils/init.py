"""Building a module without drawing its parameters."""

from __future__ import annotations

from typing import Any, TypeVar

from tensorlab.nn.modules.module import Module

__all__ = ["skip_init"]

Layer = TypeVar("Layer", bound=Module)


def skip_init(module_cls: type[Layer], *args: Any, **kwargs: Any) -> Layer:
    """Make a module whose parameters hold arbitrary values. Its class must take `device=`."""
    device = kwargs.pop("device", "cpu")
    return module_cls(*args, **{**kwargs, "device": "meta"}).to_empty(device=device)

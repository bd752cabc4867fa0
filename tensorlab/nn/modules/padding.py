"""Padding layers. `padding` is one number, or (before, after) from the last dimension back."""

from __future__ import annotations

from typing import ClassVar

from tensorlab import Tensor
from tensorlab._ops.nn.checks import Ints
from tensorlab.nn import functional as F
from tensorlab.nn.modules._parts import repeated, settings
from tensorlab.nn.modules.module import Module

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _ConstantPadNd(Module):
    _spatial: ClassVar[int]

    def __init__(self, padding: Ints, value: float) -> None:
        super().__init__()
        self.padding = repeated(padding, 2 * self._spatial)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)

    def extra_repr(self) -> str:
        return settings(self, "padding", "value")


class _PadNd(Module):
    _spatial: ClassVar[int]
    _mode: ClassVar[str]

    def __init__(self, padding: Ints) -> None:
        super().__init__()
        self.padding = repeated(padding, 2 * self._spatial)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class ConstantPad1d(_ConstantPadNd):
    """Pads the last dimension with `value`."""

    _spatial = 1


class ConstantPad2d(_ConstantPadNd):
    """Pads the last two dimensions with `value`."""

    _spatial = 2


class ConstantPad3d(_ConstantPadNd):
    """Pads the last three dimensions with `value`."""

    _spatial = 3


class ZeroPad1d(_PadNd):
    """Pads the last dimension with zeros."""

    _spatial, _mode = 1, "constant"


class ZeroPad2d(_PadNd):
    """Pads the last two dimensions with zeros."""

    _spatial, _mode = 2, "constant"


class ZeroPad3d(_PadNd):
    """Pads the last three dimensions with zeros."""

    _spatial, _mode = 3, "constant"


class ReflectionPad1d(_PadNd):
    """Pads the last dimension with a mirror image."""

    _spatial, _mode = 1, "reflect"


class ReflectionPad2d(_PadNd):
    """Pads the last two dimensions with a mirror image."""

    _spatial, _mode = 2, "reflect"


class ReflectionPad3d(_PadNd):
    """Pads the last three dimensions with a mirror image."""

    _spatial, _mode = 3, "reflect"


class ReplicationPad1d(_PadNd):
    """Pads the last dimension with copies of the edge."""

    _spatial, _mode = 1, "replicate"


class ReplicationPad2d(_PadNd):
    """Pads the last two dimensions with copies of the edge."""

    _spatial, _mode = 2, "replicate"


class ReplicationPad3d(_PadNd):
    """Pads the last three dimensions with copies of the edge."""

    _spatial, _mode = 3, "replicate"


class CircularPad1d(_PadNd):
    """Pads the last dimension with values from the opposite edge."""

    _spatial, _mode = 1, "circular"


class CircularPad2d(_PadNd):
    """Pads the last two dimensions with values from the opposite edge."""

    _spatial, _mode = 2, "circular"


class CircularPad3d(_PadNd):
    """Pads the last three dimensions with values from the opposite edge."""

    _spatial, _mode = 3, "circular"

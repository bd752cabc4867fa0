"""Layers that resize images."""

from __future__ import annotations

from collections.abc import Sequence

from tensorlab import Tensor
from tensorlab._ops.nn.checks import Ints
from tensorlab._ops.nn.interpolation import Factors
from tensorlab.nn import functional as F
from tensorlab.nn.modules._parts import settings
from tensorlab.nn.modules.module import Module

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]


def _as_floats(factors: Factors | None) -> Factors | None:
    if isinstance(factors, Sequence):
        return tuple(map(float, factors))
    return None if factors is None else float(factors)


class Upsample(Module):
    """Resizes the dimensions after the batch and the channels, as `interpolate` does."""

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size = size
        self.scale_factor = _as_floats(scale_factor)
        self.mode = mode
        self.align_corners = align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(
            input,
            self.size,
            self.scale_factor,
            self.mode,
            self.align_corners,
            self.recompute_scale_factor,
        )

    def extra_repr(self) -> str:
        given = "size" if self.scale_factor is None else "scale_factor"
        return f"{settings(self, given)}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """An `Upsample` with the mode "nearest"."""

    def __init__(self, size: Ints | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """An `Upsample` with the mode "bilinear" and aligned corners."""

    def __init__(self, size: Ints | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)

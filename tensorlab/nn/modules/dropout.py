"""Dropout layers. In evaluation they pass their input on as it is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from tensorlab import Tensor
from tensorlab._ops.nn.dropouts import check_probability
from tensorlab.nn import functional as F
from tensorlab.nn.modules._parts import settings
from tensorlab.nn.modules.module import Module

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]


class _DropoutNd(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        check_probability(p)
        self.p = p
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.p, self.training, self.inplace)

    def extra_repr(self) -> str:
        return settings(self, "p", "inplace")


class Dropout(_DropoutNd):
    """Zeroes each value with probability `p`, and scales the others to keep the mean."""

    _function = F.dropout


class Dropout1d(_DropoutNd):
    """Drops whole channels of an input (N, C, L)."""

    _function = F.dropout1d


class Dropout2d(_DropoutNd):
    """Drops whole channels of an input (N, C, H, W)."""

    _function = F.dropout2d


class Dropout3d(_DropoutNd):
    """Drops whole channels of an input (N, C, D, H, W)."""

    _function = F.dropout3d


class AlphaDropout(_DropoutNd):
    """Dropout for `SELU`, which keeps both the mean and the variance."""

    _function = F.alpha_dropout


class FeatureAlphaDropout(_DropoutNd):
    """`AlphaDropout` of whole channels."""

    _function = F.feature_alpha_dropout

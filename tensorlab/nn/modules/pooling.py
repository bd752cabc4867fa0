"""Pooling layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tensorlab import Tensor
from tensorlab._ops.nn.checks import Ints
from tensorlab._ops.nn.interpolation import Factors
from tensorlab._ops.nn.pooling import OutputSize
from tensorlab.nn import functional as F
from tensorlab.nn.modules._parts import repeated, settings
from tensorlab.nn.modules.module import Module

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
]


class _MaxPoolNd(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.dilation = dilation
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            self.return_indices,
        )

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding", "dilation", "ceil_mode")


class _MaxUnpoolNd(Module):
    _function: ClassVar[Callable[..., Any]]
    _spatial: ClassVar[int]

    def __init__(self, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0) -> None:
        super().__init__()
        self.kernel_size = repeated(kernel_size, self._spatial)
        self.stride = repeated(kernel_size if stride is None else stride, self._spatial)
        self.padding = repeated(padding, self._spatial)

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        return type(self)._function(
            input, indices, self.kernel_size, self.stride, self.padding, output_size
        )

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding")


class _AvgPoolNd(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding")


class _LPPoolNd(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        norm_type: float,
        kernel_size: Ints,
        stride: Ints | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.norm_type = norm_type
        self.kernel_size = kernel_size
        self.stride = stride
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(
            input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode
        )

    def extra_repr(self) -> str:
        return settings(self, "norm_type", "kernel_size", "stride", "ceil_mode")


class _AdaptiveMaxPoolNd(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size = output_size
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, self.output_size, self.return_indices)

    def extra_repr(self) -> str:
        return settings(self, "output_size")


class _AdaptiveAvgPoolNd(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.output_size)

    def extra_repr(self) -> str:
        return settings(self, "output_size")


class _FractionalMaxPoolNd(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: Factors | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        if (output_size is None) == (output_ratio is None):
            raise ValueError("give exactly one of output_size and output_ratio")
        self.kernel_size = kernel_size
        self.output_size = output_size
        self.output_ratio = output_ratio
        self.return_indices = return_indices
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(
            input,
            self.kernel_size,
            self.output_size,
            self.output_ratio,
            self.return_indices,
            self._random_samples,
        )


class MaxPool1d(_MaxPoolNd):
    """Keeps the largest value of each window of an input (N, C, L)."""

    _function = F.max_pool1d


class MaxPool2d(_MaxPoolNd):
    """Keeps the largest value of each window of an input (N, C, H, W)."""

    _function = F.max_pool2d


class MaxPool3d(_MaxPoolNd):
    """Keeps the largest value of each window of an input (N, C, D, H, W)."""

    _function = F.max_pool3d


class MaxUnpool1d(_MaxUnpoolNd):
    """Puts each value back where `MaxPool1d` found it, among zeros."""

    _function = F.max_unpool1d
    _spatial = 1


class MaxUnpool2d(_MaxUnpoolNd):
    """Puts each value back where `MaxPool2d` found it, among zeros."""

    _function = F.max_unpool2d
    _spatial = 2


class MaxUnpool3d(_MaxUnpoolNd):
    """Puts each value back where `MaxPool3d` found it, among zeros."""

    _function = F.max_unpool3d
    _spatial = 3


class AvgPool1d(Module):
    """Averages each window of an input (N, C, L)."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__()
        self.kernel_size = repeated(kernel_size, 1)
        self.stride = repeated(kernel_size if stride is None else stride, 1)
        self.padding = repeated(padding, 1)
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool1d(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
        )

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding")


class AvgPool2d(_AvgPoolNd):
    """Averages each window of an input (N, C, H, W)."""

    _function = F.avg_pool2d


class AvgPool3d(_AvgPoolNd):
    """Averages each window of an input (N, C, D, H, W)."""

    _function = F.avg_pool3d


class LPPool1d(_LPPoolNd):
    """Takes the root of the sum of powers in each window of an input (N, C, L)."""

    _function = F.lp_pool1d


class LPPool2d(_LPPoolNd):
    """Takes the root of the sum of powers in each window of an input (N, C, H, W)."""

    _function = F.lp_pool2d


class LPPool3d(_LPPoolNd):
    """Takes the root of the sum of powers in each window of an input (N, C, D, H, W)."""

    _function = F.lp_pool3d


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """A `MaxPool1d` with whatever windows give `output_size`."""

    _function = F.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """A `MaxPool2d` with whatever windows give `output_size`."""

    _function = F.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """A `MaxPool3d` with whatever windows give `output_size`."""

    _function = F.adaptive_max_pool3d


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """An `AvgPool1d` with whatever windows give `output_size`."""

    _function = F.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """An `AvgPool2d` with whatever windows give `output_size`."""

    _function = F.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """An `AvgPool3d` with whatever windows give `output_size`."""

    _function = F.adaptive_avg_pool3d


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """A `MaxPool2d` with random strides that give the size or the ratio asked for."""

    _function = F.fractional_max_pool2d


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """A `MaxPool3d` with random strides that give the size or the ratio asked for."""

    _function = F.fractional_max_pool3d

"""Convolution layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar

from tensorlab import Tensor
from tensorlab._ops.nn.checks import Ints
from tensorlab.nn import functional as F
from tensorlab.nn.modules._parts import (
    Device,
    Dtype,
    add_parameter,
    joined,
    new_parameter,
    repeated,
    reset_by_fan_in,
    settings,
)
from tensorlab.nn.modules.module import Module

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    _spatial: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]
    transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__()
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"in_channels ({in_channels}) and out_channels ({out_channels}) must be divisible "
                f"by groups ({groups}), which must be positive"
            )
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode must be one of {_PADDING_MODES}, not {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation, self.output_padding = (
            repeated(each, self._spatial) for each in (kernel_size, stride, dilation, 0)
        )
        self.padding = padding if isinstance(padding, str) else repeated(padding, self._spatial)
        self.padding_mode = padding_mode
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"Invalid padding string {padding!r}; use 'same', 'valid' or numbers")
        if padding == "same" and set(self.stride) != {1}:
            raise ValueError("padding='same' is not supported for strided convolutions")
        whole, split = (
            (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        )
        self.weight = new_parameter((whole, split // groups, *self.kernel_size), device, dtype)
        add_parameter(self, "bias", bias, (out_channels,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_fan_in(self.weight, self.bias)

    def _edges(self) -> list[int]:
        """The padding, as `pad` takes it."""
        if isinstance(self.padding, str):
            pairs = zip(self.kernel_size, self.dilation, strict=True)
            totals = [gap * (size - 1) if self.padding == "same" else 0 for size, gap in pairs]
        else:
            totals = [2 * each for each in self.padding]
        return [edge for total in reversed(totals) for edge in (total // 2, total - total // 2)]

    # Subclasses that transform their weight call this, by PyTorch's name for it.
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._edges(), self.padding_mode), "valid"
        convolve = type(self)._function
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._spatial, (1,) * self._spatial
        usual = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1}
        return joined(
            self.in_channels,
            self.out_channels,
            settings(self, "kernel_size", "stride", **usual),
            "bias=False" if self.bias is None else "",
            settings(self, padding_mode="zeros"),
        )


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        if padding_mode != "zeros":
            raise ValueError(f'Only "zeros" padding mode is supported for {type(self).__name__}')
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, "zeros", device, dtype)
        self.output_padding = repeated(output_padding, self._spatial)

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> list[int]:
        if len(output_size) not in (self._spatial, input.ndim):
            raise ValueError(
                f"output_size must have {self._spatial} or {input.ndim} elements, got {output_size}"
            )
        extras = []
        for dim in range(-self._spatial, 0):
            span = self.dilation[dim] * (self.kernel_size[dim] - 1) + 1
            least = (input.shape[dim] - 1) * self.stride[dim] - 2 * int(self.padding[dim]) + span
            if not least <= output_size[dim] < least + self.stride[dim]:
                raise ValueError(
                    f"requested an output size of {list(output_size)}, but valid sizes range from "
                    f"{least} to {least + self.stride[dim] - 1} in dimension {dim}"
                )
            extras.append(output_size[dim] - least)
        return extras

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = (
            self.output_padding if output_size is None else self._padding_for(input, output_size)
        )
        options = self.stride, self.padding, extra, self.groups, self.dilation
        return type(self)._function(input, self.weight, self.bias, *options)


class Conv1d(_ConvNd):
    """Slides learned filters over an input (N, C, L)."""

    _spatial = 1
    _function = F.conv1d


class Conv2d(_ConvNd):
    """Slides learned filters over an input (N, C, H, W)."""

    _spatial = 2
    _function = F.conv2d


class Conv3d(_ConvNd):
    """Slides learned filters over an input (N, C, D, H, W)."""

    _spatial = 3
    _function = F.conv3d


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`: a stride makes the output larger."""

    _spatial = 1
    _function = F.conv_transpose1d


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`: a stride makes the output larger."""

    _spatial = 2
    _function = F.conv_transpose2d


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of `Conv3d`: a stride makes the output larger."""

    _spatial = 3
    _function = F.conv_transpose3d

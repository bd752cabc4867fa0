"""The convolution functions: their arguments, and what they make of unusual ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorlab._core.dispatch import apply
from tensorlab._ops.nn.checks import Ints, check_same_dtype, is_batched, per_dimension, shape_of
from tensorlab._ops.nn.convolution_kernel import Convolution
from tensorlab._ops.nn.padding import pad
from tensorlab._ops.nn.windows import Window

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


def _in_parts(input: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    """A complex convolution, as four real ones."""
    check_same_dtype("convolution", input, weight=weight, bias=bias)
    real_bias, imaginary_bias = (None, None) if bias is None else (bias.real, bias.imag)
    real = apply(Convolution, input.real, weight.real, real_bias, *geometry)
    real = real - apply(Convolution, input.imag, weight.imag, None, *geometry)
    imaginary = apply(Convolution, input.real, weight.imag, imaginary_bias, *geometry)
    return real + 1j * (imaginary + apply(Convolution, input.imag, weight.real, None, *geometry))


def _named_padding(input: Tensor, padding: str, window: Window) -> tuple[Tensor, Window]:
    if padding == "valid":
        return input, window
    if padding != "same":
        raise RuntimeError(f"Invalid padding string: {padding!r}; use 'valid', 'same' or numbers")
    if set(window.stride) != {1}:
        raise RuntimeError("padding='same' is not supported for strided convolutions")
    totals = [span - 1 for span in window.spans()]
    if any(total % 2 for total in totals):
        input = pad(input, [edge for total in reversed(totals) for edge in (0, total % 2)])
    return input, window._replace(padding=tuple([total // 2 for total in totals]))


def _convolve(
    spatial: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    output_padding: Ints | None,
    groups: int,
) -> Tensor:
    op = f"conv{'' if output_padding is None else '_transpose'}{spatial}d"
    batched, weight_shape = is_batched(input, spatial, op), shape_of(weight, op, "weight")
    if len(weight_shape) != spatial + 2:
        raise RuntimeError(f"{op}: expected a {spatial + 2}D weight, got size {list(weight_shape)}")
    named = isinstance(padding, str) and output_padding is None
    window = Window(
        weight_shape[2:],
        per_dimension(stride, spatial, op, "stride"),
        per_dimension(0 if named else padding, spatial, op, "padding"),
        per_dimension(dilation, spatial, op, "dilation"),
    )
    if not batched:
        input = input.unsqueeze(0)
    if named:
        input, window = _named_padding(input, str(padding), window)
    extra = None
    if output_padding is not None:
        extra = per_dimension(output_padding, spatial, op, "output_padding")
        limits = map(max, window.stride, window.dilation)
        if not all(0 <= each < limit for each, limit in zip(extra, limits, strict=True)):
            raise RuntimeError(
                f"{op}: output padding must be smaller than either stride or dilation, and not "
                f"negative, but got {extra} with stride {window.stride}, dilation {window.dilation}"
            )
    if input._dtype.is_complex:
        result = _in_parts(input, weight, bias, window, extra, groups)
    else:
        result = apply(Convolution, input, weight, bias, window, extra, groups)
    return result if batched else result.squeeze(0)


def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    """A convolution or its transpose, in as many dimensions as the weight has."""
    spatial = max(len(shape_of(weight, "convolution", "weight")) - 2, 1)
    extra = output_padding if transposed else None
    return _convolve(spatial, input, weight, bias, stride, padding, dilation, extra, groups)


def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` of an input (time, batch, channels) by a weight (time, channels, outputs)."""
    return conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad).permute(2, 0, 1)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Slide a weight (out, in / groups, ...) over an input (N, in, L)."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, None, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Slide a weight (out, in / groups, ...) over an input (N, in, H, W)."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, None, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Slide a weight (out, in / groups, ...) over an input (N, in, D, H, W)."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, None, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of `conv1d`, with a weight (in, out / groups, ...)."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, output_padding, groups)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of `conv2d`, with a weight (in, out / groups, ...)."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, output_padding, groups)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of `conv3d`, with a weight (in, out / groups, ...)."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, output_padding, groups)

"""What max and average pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from tensorlab._backends.array_module import ArrayModule, Index, Mask
from tensorlab._base.shapes import Shape, as_ints
from tensorlab._ops.nn.checks import Ints, is_batched, per_dimension, shape_of
from tensorlab._ops.nn.windows import Window

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

OutputSize: TypeAlias = int | Sequence[int | None]  # None keeps a dimension as it is.


def as_batch(input: Tensor, spatial: int, op: str) -> Tensor:
    """The input with a batch dimension, and nothing empty after that."""
    batch = input if is_batched(input, spatial, op) else input.unsqueeze(0)
    if 0 in batch._data.shape[1:]:
        raise RuntimeError(
            f"{op}: Expected input to have non-zero size for non-batch dimensions, but got "
            f"shape {list(input.shape)}"
        )
    return batch


def like_input(result: Tensor, input: Tensor) -> Tensor:
    """Undo `as_batch`."""
    return result if result._data.ndim == input._data.ndim else result.squeeze(0)


def pooling_window(
    op: str,
    sizes: Shape,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> Window:
    spatial = len(sizes)
    kernel = per_dimension(kernel_size, spatial, op, "kernel_size")
    window = Window(
        kernel,
        kernel if stride in (None, (), []) else per_dimension(stride or 0, spatial, op, "stride"),
        per_dimension(padding, spatial, op, "padding"),
        per_dimension(dilation, spatial, op, "dilation"),
    )
    window.check(op)
    if any(pad > size // 2 for pad, size in zip(window.padding, kernel, strict=True)):
        raise RuntimeError(
            f"{op}: pad should be at most half of the kernel size, but got padding="
            f"{window.padding} and kernel_size={kernel}"
        )
    if min(window.counts(sizes, ceil_mode)) < 1:
        raise RuntimeError(
            f"{op}: Output size is too small: the input is {list(sizes)} with padding "
            f"{list(window.padding)}, and the kernel spans {list(window.spans())}"
        )
    return window


def adaptive_counts(op: str, input: Tensor, spatial: int, output_size: OutputSize) -> Shape:
    shape = shape_of(input, op)
    if spatial > 1 and isinstance(output_size, Sequence) and len(shape) <= len(output_size):
        raise ValueError(
            f"{op}: Input dimension should be at least {spatial + 1}, got {list(shape)}"
        )
    sizes = as_batch(input, spatial, op)._data.shape[2:]
    asked = output_size if isinstance(output_size, Sequence) else [output_size] * len(sizes)
    kept = [size if each is None else each for size, each in zip(sizes, asked, strict=False)]
    counts = as_ints(kept, "output_size")
    if len(asked) != len(sizes) or min(counts) < 0:
        raise RuntimeError(
            f"{op}: output_size must be {len(sizes)} sizes of at least 0, but got {output_size}"
        )
    return counts


def adaptive_windows(xp: ArrayModule, size: int, count: int) -> tuple[Index, Mask]:
    """Each window's positions, its last repeated to fill the row; and which are not repeats."""
    steps = xp.arange(count)[:, None]
    last = ((steps + 1) * size - 1) // max(count, 1)
    width = size // max(count, 1) + (2 if size % max(count, 1) else 0)
    positions = steps * size // max(count, 1) + xp.arange(width)
    return xp.minimum(positions, last), positions <= last

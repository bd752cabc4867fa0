"""Sliding windows over the dimensions that follow the batch and the channels."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._base.shapes import Shape


class Window(NamedTuple):
    """Each field has one entry for each spatial dimension."""

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    def spans(self) -> Shape:
        """How far the kernel reaches, gaps included."""
        return tuple(
            [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilation, strict=True)]
        )

    def counts(self, sizes: Shape, ceil_mode: bool = False) -> Shape:
        """How many windows fit. With `ceil_mode`, the last may run over the end."""
        counts = []
        for size, span, step, pad in zip(
            sizes, self.spans(), self.stride, self.padding, strict=True
        ):
            count = (size + 2 * pad - span + (step - 1 if ceil_mode else 0)) // step + 1
            counts.append(count - (ceil_mode and (count - 1) * step >= size + pad))
        return tuple(counts)

    def check(self, op: str) -> None:
        if min(self.kernel + self.stride + self.dilation) <= 0 or min(self.padding) < 0:
            raise RuntimeError(
                f"{op}: kernel size, stride and dilation should be greater than zero and padding "
                f"not negative, but got kernel_size={self.kernel}, stride={self.stride}, "
                f"dilation={self.dilation} and padding={self.padding}"
            )


def _canvas(
    xp: ArrayModule, like: Array, sizes: Shape, window: Window, counts: Shape
) -> tuple[Array, tuple[object, ...]]:
    """Zeros with room for every window, and where in them the unpadded image lies."""
    room = [
        max(size + pad, (count - 1) * step + span)
        for size, pad, count, step, span in zip(
            sizes, window.padding, counts, window.stride, window.spans(), strict=True
        )
    ]
    inside = [slice(pad, pad + size) for pad, size in zip(window.padding, sizes, strict=True)]
    return xp.zeros((*like.shape[:2], *room), like.dtype), (..., *inside)


def patches(xp: ArrayModule, image: Array, window: Window, counts: Shape) -> Array:
    """Every window of a zero-padded image, as a view of shape (N, C, *kernel, *counts)."""
    padded, inside = _canvas(xp, image, image.shape[2:], window, counts)
    padded[inside] = image
    units = padded.strides[2:]
    within = [unit * gap for unit, gap in zip(units, window.dilation, strict=True)]
    between = [unit * step for unit, step in zip(units, window.stride, strict=True)]
    shape = (*image.shape[:2], *window.kernel, *counts)
    return xp.windows(padded, shape, (*padded.strides[:2], *within, *between))


def overlap_add(xp: ArrayModule, pieces: Array, window: Window, sizes: Shape) -> Array:
    """The transpose of `patches`: adds each window back to where it came from."""
    counts = pieces.shape[2 + len(sizes) :]
    padded, inside = _canvas(xp, pieces, sizes, window, counts)
    for offset in itertools.product(*map(range, window.kernel)):
        region = [
            slice(at * gap, at * gap + count * step - step + 1, step)
            for at, gap, count, step in zip(
                offset, window.dilation, counts, window.stride, strict=True
            )
        ]
        padded[(..., *region)] += pieces[(slice(None), slice(None), *offset)]
    return padded[inside]

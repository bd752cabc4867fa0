"""The `Windows` argument of the kernels in `windows.cu`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

Shape = tuple[int, ...]
Window = Any  # Its kernel, stride, padding and dilation, each with an entry for each dimension.

_LIMIT = 1 << 29  # Within a plane the kernels count in 32 bits.


@functools.lru_cache(maxsize=1024)
def describe(sizes: Shape, counts: Shape, window: Window) -> np.ndarray | None:
    """The struct for `counts` windows over planes of `sizes`; None if the kernels cannot cope."""
    kernel, stride, padding, dilation = window
    volumes = map(math.prod, (sizes, counts, kernel))
    reaches = (size * gap for size, gap in zip(kernel, dilation, strict=True))
    if len(sizes) > 3 or 0 in sizes + counts or max(*volumes, *reaches, *stride, *padding) > _LIMIT:
        return None
    ones, zeros = (1,) * (3 - len(sizes)), (0,) * (3 - len(sizes))
    fields = ones + sizes, ones + counts, ones + kernel, ones + stride, zeros + padding
    return np.array([((*fields, ones + dilation),)], [("fields", np.int32, (6, 3))])

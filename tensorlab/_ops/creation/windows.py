"""Tapering windows, for spectral analysis."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Unpack

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._core.primitive import Spec
from tensorlab._ops.creation.options import Factory, Options, request

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

# Takes each sample's distance from the middle, and the distance from the middle to an end.
Profile = Callable[[ArrayModule, Array, float], Array]

BLACKMAN = (0.42, 0.5, 0.08)


class Window(Factory):
    @staticmethod
    def forward(xp: ArrayModule, spec: Spec, length: int, half: float, profile: Profile) -> Array:
        return profile(xp, xp.arange(length) - half, half)


def window(op: str, length: int, symmetric: bool, profile: Profile, options: Options) -> Tensor:
    """A periodic window is a symmetric one that is one longer, without its last sample."""
    length = operator.index(length)
    wanted = request(op, (length,), options)
    if not wanted.spec.dtype.is_floating_point:
        raise RuntimeError(f"{op} expects floating point dtypes, got {wanted.spec.dtype}")
    return wanted.run(Window, length, (length - (symmetric or length == 1)) / 2, profile)


def cosine_sum(weights: Sequence[float]) -> Profile:
    def profile(xp: ArrayModule, offsets: Array, half: float) -> Array:
        if not half:
            return xp.ones_like(offsets)
        return sum(w * xp.cos(k * math.pi / half * offsets) for k, w in enumerate(weights))

    return profile


def triangle(xp: ArrayModule, offsets: Array, half: float) -> Array:
    return 1 - abs(offsets) / (half or 1)


def bessel(beta: float) -> Profile:
    def profile(xp: ArrayModule, offsets: Array, half: float) -> Array:
        heights = abs(beta) * xp.sqrt(1 - (offsets / (half or 1)) ** 2)
        scaled = xp.scipy.special.i0e  # The unscaled function overflows for a large beta.
        return scaled(heights) / scaled(xp.full(1, float(beta))) * xp.exp(heights - abs(beta))

    return profile


def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine that falls to zero."""
    return window("hann_window", window_length, not periodic, cosine_sum((0.5, 0.5)), options)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Unpack[Options],
) -> Tensor:
    """A cosine of amplitude `beta`, raised by `alpha`."""
    return window("hamming_window", window_length, not periodic, cosine_sum((alpha, beta)), options)


def blackman_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """A sum of three cosines, with low side lobes."""
    return window("blackman_window", window_length, not periodic, cosine_sum(BLACKMAN), options)


def bartlett_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """A triangle."""
    return window("bartlett_window", window_length, not periodic, triangle, options)


def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]
) -> Tensor:
    """A Bessel function's bump, which narrows as `beta` grows."""
    return window("kaiser_window", window_length, not periodic, bessel(beta), options)

"""Tapering windows of `M` samples: symmetric for filter design, or periodic with `sym=False`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._base.dtypes import float32, float64
from tensorlab._base.layouts import strided
from tensorlab._ops.creation.options import Options
from tensorlab._ops.creation.windows import (
    BLACKMAN,
    Profile,
    bessel,
    cosine_sum,
    triangle,
    window,
)

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]

_NUTTALL = (0.3635819, 0.4891775, 0.1365995, 0.0106411)


def _window(op: str, length: int, sym: bool, profile: Profile, options: Options) -> Tensor:
    if length < 0:
        raise ValueError(f"{op} requires non-negative window length, got M={length}")
    if options.get("dtype") not in (None, float32, float64):
        raise ValueError(f"{op} expects float32 or float64 dtypes, got {options['dtype']}")
    if options.get("layout") not in (None, strided):
        raise ValueError(f"{op} is implemented for strided tensors only, got {options['layout']}")
    return window(op, length, sym, profile, options)


def bartlett(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A triangle."""
    return _window("bartlett", M, sym, triangle, options)


def blackman(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A sum of three cosines, with low side lobes."""
    return _window("blackman", M, sym, cosine_sum(BLACKMAN), options)


def cosine(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Half a period of a sine."""
    return _window(
        "cosine", M, sym, lambda xp, x, half: xp.cos(math.pi * x / (2 * half + 1)), options
    )


def exponential(
    M: int,
    *,
    center: float | None = None,
    tau: float = 1.0,
    sym: bool = True,
    **options: Unpack[Options],
) -> Tensor:
    """A peak at `center` that falls by a factor of e in every `tau` samples."""
    if tau <= 0:
        raise ValueError(f"exponential: tau must be positive, got {tau}")
    if sym and center is not None:
        raise ValueError("exponential: center must be None for symmetric windows; pass sym=False")

    def profile(xp: ArrayModule, offsets: Array, half: float) -> Array:
        return xp.exp(-abs(offsets if center is None else offsets + half - center) / tau)

    return _window("exponential", M, sym, profile, options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A bell whose standard deviation is `std` samples."""
    if std <= 0:
        raise ValueError(f"gaussian: std must be positive, got {std}")
    return _window("gaussian", M, sym, lambda xp, x, half: xp.exp(-((x / std) ** 2) / 2), options)


def general_cosine(
    M: int, *, a: Iterable[float], sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """A sum of cosines of rising frequency, with the weights `a`."""
    weights = [float(weight) for weight in a]
    if not weights:
        raise ValueError("general_cosine: the coefficients `a` cannot be empty")
    return _window("general_cosine", M, sym, cosine_sum(weights), options)


def general_hamming(
    M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """A cosine raised by `alpha`, with a peak of one."""
    return _window("general_hamming", M, sym, cosine_sum((alpha, 1 - alpha)), options)


def hamming(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """The raised cosine that cancels its nearest side lobe."""
    return _window("hamming", M, sym, cosine_sum((0.54, 0.46)), options)


def hann(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine that falls to zero."""
    return _window("hann", M, sym, cosine_sum((0.5, 0.5)), options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A Bessel function's bump, which narrows as `beta` grows."""
    if beta < 0:
        raise ValueError(f"kaiser: beta must be non-negative, got {beta}")
    return _window("kaiser", M, sym, bessel(beta), options)


def nuttall(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A sum of four cosines, with very low side lobes."""
    return _window("nuttall", M, sym, cosine_sum(_NUTTALL), options)

"""Sets a matrix product on a GPU against the card's peak rate and its memory's bandwidth."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache
from typing import Any

from tensorlab._backends.simulated.profiles import BUILT_IN, Profile
from tensorlab._backends.simulated.timing import peak_flops
from tensorlab._base import dtypes
from tensorlab._base.events import ProductRated
from tensorlab.lab.sources._common.instrument import Instrument

_USUAL_RIDGE = 30.0  # FLOPs a byte, for a card with no profile.
_MOST_RATINGS = 4096

_ratings: dict[Hashable, tuple[Profile | str, ProductRated]] = {}


def rate_product(
    instrument: Instrument,
    card: Profile | str,
    flops: int,
    values: Any,
    tf32: bool,
    sizes: Hashable,
) -> None:
    """`card` is a simulated one's profile or a real one's name. `values` hold the tensors.

    `sizes` tells apart products with the same FLOPs and another shape or dtype.
    """
    key = flops, tf32, sizes
    try:
        rated_for, event = _ratings[key]
    except KeyError:
        rated_for = None
    if rated_for is not card:
        if len(_ratings) >= _MOST_RATINGS:
            _ratings.clear()
        event = _rating(instrument, card, flops, values, tf32)
        _ratings[key] = card, event
    instrument.bus.emit(event)


def _rating(
    instrument: Instrument, card: Profile | str, flops: int, values: Any, tf32: bool
) -> ProductRated:
    inspector, tensors = instrument.inspector, instrument.tensors_among(values)
    peak, ridge = _limits(card, inspector.dtype_name(tensors[0]), tf32)
    nbytes = sum(map(inspector.nbytes, tensors))
    return ProductRated(flops / peak if peak else 0.0, flops >= ridge * nbytes)


@cache
def _limits(card: Profile | str, dtype: str, tf32: bool) -> tuple[float, float]:
    """The peak FLOPs a second, or 0, and the FLOPs a byte above which arithmetic is the limit."""
    known = (each for each in BUILT_IN.values() if each.name == card)
    profile = card if isinstance(card, Profile) else next(known, None)
    element = getattr(dtypes, dtype, None)
    if profile is None or element is None or not (element.is_floating_point or element.is_complex):
        return 0.0, _USUAL_RIDGE
    peak = peak_flops(profile, element, tf32)
    return peak, peak / (profile.memory_gbps * 1e9)

"""Finds a step that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

DECREASE, CURVATURE = 1e-4, 0.9
_NARROWEST = 1e-9  # The search stops when its bracket moves no parameter by this much.


class Probe(NamedTuple):
    """What was found at one distance along the direction."""

    distance: float
    loss: float
    slope: float
    grad: Any


def _cubic_minimum(a: Probe, b: Probe, low: float, high: float) -> float:
    """Where the cubic through two probes is least, kept between two bounds."""
    if a.distance > b.distance:
        a, b = b, a
    width = b.distance - a.distance
    try:
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
        root = math.sqrt(bend * bend - a.slope * b.slope)
        least = b.distance - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        least = math.nan
    return (low + high) / 2 if math.isnan(least) else min(max(least, low), high)


def strong_wolfe(
    probe: Callable[[float], Probe], start: Probe, guess: float, reach: float, tries: int
) -> Probe:
    """Widen from `guess` until a good step is bracketed, then narrow.

    `reach` is the direction's largest magnitude. At most `tries` probes follow the first.
    """

    def too_high(found: Probe) -> bool:
        return not found.loss <= start.loss + DECREASE * found.distance * start.slope

    def flat_enough(found: Probe) -> bool:
        return abs(found.slope) <= -CURVATURE * start.slope

    before, found, used = start, probe(guess), 0
    while used < tries:
        if too_high(found) or (used > 1 and found.loss >= before.loss):
            break
        if flat_enough(found):
            return found
        if found.slope >= 0:
            break
        nearest = found.distance + 0.01 * (found.distance - before.distance)
        before, found = found, probe(_cubic_minimum(before, found, nearest, found.distance * 10))
        used += 1
    else:
        before = start

    best, other = (found, before) if found.loss < before.loss else (before, found)
    crept = False
    for _ in range(used, tries):
        low, high = sorted((best.distance, other.distance))
        if (high - low) * reach < _NARROWEST:
            break
        distance, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        near_an_end = min(high - distance, distance - low) < margin
        if near_an_end and (crept or distance in (low, high)):  # Twice running would be too slow.
            distance = high - margin if high - distance < distance - low else low + margin
            near_an_end = False
        crept = near_an_end
        found = probe(distance)
        if too_high(found) or found.loss >= best.loss:
            best, other = (found, best) if found.loss < best.loss else (best, found)
        elif flat_enough(found):
            return found
        else:
            overshot = found.slope * (other.distance - best.distance) >= 0
            best, other = found, best if overshot else other
    return best

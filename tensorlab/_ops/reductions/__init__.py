"""Ops that combine the elements along some dimensions."""

from tensorlab._ops.reductions.extremes import *
from tensorlab._ops.reductions.sums import *
from tensorlab._ops.reductions.truth import *

__all__ = [
    "all",
    "allclose",
    "amax",
    "amin",
    "aminmax",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "equal",
    "logsumexp",
    "max",
    "mean",
    "min",
    "nanmean",
    "nansum",
    "prod",
    "sum",
]

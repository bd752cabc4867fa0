"""Ops that combine the elements along some dimensions."""

from tensorlab._ops.reductions.calculus import *
from tensorlab._ops.reductions.extremes import *
from tensorlab._ops.reductions.moments import *
from tensorlab._ops.reductions.norms import *
from tensorlab._ops.reductions.scans import *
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
    "corrcoef",
    "count_nonzero",
    "cov",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "cumulative_trapezoid",
    "diff",
    "dist",
    "equal",
    "gradient",
    "logcumsumexp",
    "logsumexp",
    "max",
    "mean",
    "min",
    "nanmean",
    "nansum",
    "prod",
    "renorm",
    "std",
    "std_mean",
    "sum",
    "trapezoid",
    "trapz",
    "var",
    "var_mean",
]

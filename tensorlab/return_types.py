"""The classes of the `(values, indices)` pairs that ops return."""

from tensorlab._ops.results import PAIRS as _PAIRS

__all__ = [
    "cummax",
    "cummin",
    "kthvalue",
    "max",
    "median",
    "min",
    "mode",
    "nanmedian",
    "sort",
    "topk",
]

cummax = _PAIRS["cummax"]
cummin = _PAIRS["cummin"]
kthvalue = _PAIRS["kthvalue"]
max = _PAIRS["max"]
median = _PAIRS["median"]
min = _PAIRS["min"]
mode = _PAIRS["mode"]
nanmedian = _PAIRS["nanmedian"]
sort = _PAIRS["sort"]
topk = _PAIRS["topk"]

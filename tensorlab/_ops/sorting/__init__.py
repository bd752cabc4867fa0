"""Sorting, order statistics, searching and counting."""

from tensorlab._ops.sorting.counting import bincount, histc, histogram, histogramdd
from tensorlab._ops.sorting.distinct import unique, unique_consecutive
from tensorlab._ops.sorting.hashing import hash_tensor
from tensorlab._ops.sorting.ordering import argsort, msort, sort, topk
from tensorlab._ops.sorting.ranks import kthvalue, median, mode, nanmedian, nanquantile, quantile
from tensorlab._ops.sorting.searching import bucketize, isin, searchsorted

__all__ = [
    "argsort",
    "bincount",
    "bucketize",
    "hash_tensor",
    "histc",
    "histogram",
    "histogramdd",
    "isin",
    "kthvalue",
    "median",
    "mode",
    "msort",
    "nanmedian",
    "nanquantile",
    "quantile",
    "searchsorted",
    "sort",
    "topk",
    "unique",
    "unique_consecutive",
]

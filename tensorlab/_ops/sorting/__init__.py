"""Sorting, order statistics, searching and counting."""

from tensorlab._ops.sorting.searching import bucketize, isin, searchsorted

__all__ = ["bucketize", "isin", "searchsorted"]

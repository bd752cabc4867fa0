"""The methods of `Tensor` that come from `_ops/sorting`."""

from tensorlab._ops.sorting import counting, distinct, hashing, ordering, ranks


class SortingMethods:
    __slots__ = ()

    argsort = ordering.argsort
    msort = ordering.msort
    sort = ordering.sort
    topk = ordering.topk

    kthvalue = ranks.kthvalue
    median = ranks.median
    mode = ranks.mode
    nanmedian = ranks.nanmedian
    nanquantile = ranks.nanquantile
    quantile = ranks.quantile

    unique = distinct.unique
    unique_consecutive = distinct.unique_consecutive

    bincount = counting.bincount
    histc = counting.histc
    histogram = counting.histogram

    hash_tensor = hashing.hash_tensor

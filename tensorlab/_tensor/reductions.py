"""The methods of `Tensor` that come from `_ops/reductions`."""

from tensorlab._ops.reductions import extremes, sums, truth


class ReductionMethods:
    __slots__ = ()

    amax = extremes.amax
    amin = extremes.amin
    aminmax = extremes.aminmax
    argmax = extremes.argmax
    argmin = extremes.argmin
    max = extremes.max
    min = extremes.min

    logsumexp = sums.logsumexp
    mean = sums.mean
    nanmean = sums.nanmean
    nansum = sums.nansum
    prod = sums.prod
    sum = sums.sum
    sum_to_size = sums.sum_to_size

    all = truth.all
    allclose = truth.allclose
    any = truth.any
    count_nonzero = truth.count_nonzero
    equal = truth.equal

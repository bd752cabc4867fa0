"""The methods of `Tensor` that come from `_ops/reductions`."""

from tensorlab._ops.reductions import calculus, extremes, moments, norms, scans, sums, truth


class ReductionMethods:
    __slots__ = ()

    diff = calculus.diff

    amax = extremes.amax
    amin = extremes.amin
    aminmax = extremes.aminmax
    argmax = extremes.argmax
    argmin = extremes.argmin
    max = extremes.max
    min = extremes.min

    corrcoef = moments.corrcoef
    cov = moments.cov
    std = moments.std
    var = moments.var

    dist = norms.dist
    renorm = norms.renorm
    renorm_ = norms.renorm_

    cummax = scans.cummax
    cummin = scans.cummin
    cumprod = scans.cumprod
    cumprod_ = scans.cumprod_
    cumsum = scans.cumsum
    cumsum_ = scans.cumsum_
    logcumsumexp = scans.logcumsumexp

    logsumexp = sums.logsumexp
    mean = sums.mean
    nanmean = sums.nanmean
    nansum = sums.nansum
    prod = sums.prod
    sum = sums.sum

    all = truth.all
    allclose = truth.allclose
    any = truth.any
    count_nonzero = truth.count_nonzero
    equal = truth.equal

"""The methods of `Tensor` that come from `_ops/random`."""

from tensorlab._ops.random import draws, sampling


class RandomMethods:
    __slots__ = ()

    cauchy_ = draws.cauchy_
    exponential_ = draws.exponential_
    geometric_ = draws.geometric_
    log_normal_ = draws.log_normal_
    normal_ = draws.normal_
    random_ = draws.random_
    uniform_ = draws.uniform_

    bernoulli = sampling.bernoulli
    bernoulli_ = sampling.bernoulli_
    multinomial = sampling.multinomial

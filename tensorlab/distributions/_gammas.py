"""The gamma distribution, and those that are made from it."""

# `arg_constraints` is no ClassVar, since a subclass may make it a property.
# ruff: noqa: RUF012

from __future__ import annotations

import math

import tensorlab
from tensorlab._tensor import Tensor
from tensorlab.distributions import constraints
from tensorlab.distributions.distribution import Distribution, Sizes
from tensorlab.distributions.utils import Parameter
from tensorlab.nn import functional

EULER = 0.57721566490153286


def log_beta(concentration: Tensor) -> Tensor:
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Exponential(Distribution):
    """The wait for an event that comes at a steady `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    rate: Tensor

    def __init__(self, rate: Parameter, validate_args: bool | None = None) -> None:
        self._take(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate.reciprocal()

    @property
    def mode(self) -> Tensor:
        return tensorlab.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.rate**-2

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Gamma(Distribution):
    """The wait for `concentration` events that come at a steady `rate`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(
        self, concentration: Parameter, rate: Parameter, validate_args: bool | None = None
    ) -> None:
        self._take(validate_args, concentration=concentration, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate**2

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        value = (
            tensorlab._standard_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
            / self.rate
        )
        value.detach().clamp_(min=tensorlab.finfo(value.dtype).tiny)  # Keeps log_prob finite.
        return value

    def log_prob(self, value: Tensor) -> Tensor:
        shape = self.concentration
        value = self._checked(tensorlab.as_tensor(value, shape.dtype, shape.device))
        return (
            shape.xlogy(self.rate) + (shape - 1).xlogy(value) - self.rate * value - shape.lgamma()
        )

    def cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igamma(self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - self.rate.log() + shape.lgamma() + (1 - shape) * shape.digamma()


class Chi2(Gamma):
    """The sum of `df` squared normal draws."""

    def __init__(self, df: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(0.5 * df, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration


class FisherSnedecor(Distribution):
    """The F distribution: a ratio of two chi-squared draws, each over its degrees of freedom."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True
    df1: Tensor
    df2: Tensor

    def __init__(self, df1: Parameter, df2: Parameter, validate_args: bool | None = None) -> None:
        self._take(validate_args, df1=df1, df2=df2)

    def _df2_above(self, bound: int) -> Tensor:
        return self.df2.masked_fill(self.df2 <= bound, math.nan)

    @property
    def mean(self) -> Tensor:
        return self._df2_above(2) / (self.df2 - 2)

    @property
    def mode(self) -> Tensor:
        return ((self.df1 - 2) / self.df1 * self.df2 / (self.df2 + 2)).masked_fill(
            self.df1 <= 2, math.nan
        )

    @property
    def variance(self) -> Tensor:
        return 2 * self.mean**2 * (self.df1 + self.df2 - 2) / (self.df1 * (self._df2_above(4) - 4))

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        top, bottom = (
            Gamma(df / 2, df, False).rsample(sample_shape) for df in (self.df1, self.df2)
        )
        return (top / bottom).clamp(min=tensorlab.finfo(top.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, ratio = self.df1 / 2, self.df2 / 2, self.df1 / self.df2
        powers = (a - 1) * self._checked(value).log() - (a + b) * (ratio * value).log1p()
        return a * ratio.log() + powers - log_beta(tensorlab.stack([a, b], -1))


class Dirichlet(Distribution):
    """Vectors of probabilities, with mean in proportion to `concentration`."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.ndim < 1:
            raise ValueError("`concentration` parameter must be at least one-dimensional.")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        mode = excess / excess.sum(-1, True)
        corner = functional.one_hot(mode.argmax(-1), mode.shape[-1]).type_as(mode)
        return corner.where((self.concentration < 1).all(-1, True), mode)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return tensorlab._sample_dirichlet(
            self.concentration.expand(self._extended_shape(sample_shape))
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(self._checked(value)).sum(-1) - log_beta(
            self.concentration
        )

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def entropy(self) -> Tensor:
        return log_beta(self.concentration) - ((self.concentration - 1) * self._mean_log()).sum(-1)


class Beta(Distribution):
    """A probability, after `concentration1` successes and `concentration0` failures."""

    arg_constraints = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support = constraints.unit_interval
    has_rsample = True
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self,
        concentration1: Parameter,
        concentration0: Parameter,
        validate_args: bool | None = None,
    ) -> None:
        self._take(validate_args, concentration1=concentration1, concentration0=concentration0)
        both = tensorlab.stack([self.concentration1, self.concentration0], -1)
        self._dirichlet = Dirichlet(both, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(tensorlab.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()

"""Probability distributions, with draws that can carry gradients."""

from tensorlab._base import interrupts as _interrupts
from tensorlab.distributions import _homes, constraints, transforms
from tensorlab.distributions._choices import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
    RelaxedBernoulli,
    RelaxedOneHotCategorical,
)
from tensorlab.distributions._compound import (
    Independent,
    MixtureSameFamily,
    TransformedDistribution,
)
from tensorlab.distributions._counts import (
    Bernoulli,
    Binomial,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from tensorlab.distributions._derived import (
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    LogNormal,
    Pareto,
    Weibull,
)
from tensorlab.distributions._gammas import (
    Beta,
    Chi2,
    Dirichlet,
    Exponential,
    FisherSnedecor,
    Gamma,
)
from tensorlab.distributions._located import Cauchy, Gumbel, Laplace, Normal, StudentT, Uniform
from tensorlab.distributions._multivariate import LowRankMultivariateNormal, MultivariateNormal
from tensorlab.distributions.constraint_registry import biject_to, transform_to
from tensorlab.distributions.distribution import Distribution
from tensorlab.distributions.kl import kl_divergence, register_kl
from tensorlab.distributions.transforms import *

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chi2",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "FisherSnedecor",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "LowRankMultivariateNormal",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Pareto",
    "Poisson",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "StudentT",
    "TransformedDistribution",
    "Uniform",
    "Weibull",
    "biject_to",
    "constraints",
    "kl_divergence",
    "register_kl",
    "transform_to",
    "transforms",
]
__all__ += transforms.__all__

_homes.add_modules(__name__)
_interrupts.rebind_submodules(__name__)

"""Probability distributions, with draws that can carry gradients."""

import re
import sys
from types import ModuleType

from tensorlab._base import interrupts as _interrupts
from tensorlab.distributions import constraints, transforms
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


def _add_modules() -> None:
    """Scripts import each family from a module of its own, as `distributions.normal.Normal`."""
    homes = {
        "OneHotCategoricalStraightThrough": "one_hot_categorical",
        "RelaxedOneHotCategorical": "relaxed_categorical",
        "FisherSnedecor": "fishersnedecor",
        "LowRankMultivariateNormal": "lowrank_multivariate_normal",
        "StudentT": "studentT",
    }
    for name in __all__:
        if isinstance(family := globals()[name], type) and Distribution in family.__mro__[1:]:
            home = homes.get(name) or re.sub("(?<!^)(?=[A-Z])", "_", name).lower()
            path = f"{__name__}.{home}"
            globals()[home] = sys.modules.setdefault(path, ModuleType(path))
            setattr(sys.modules[path], name, family)


_add_modules()

_interrupts.rebind_submodules(__name__)

"""Scripts import each family from a module of its own, as `distributions.normal.Normal`."""

from __future__ import annotations

import re
import sys
from types import ModuleType

from tensorlab.distributions.distribution import Distribution

_IRREGULAR = {
    "OneHotCategoricalStraightThrough": "one_hot_categorical",
    "RelaxedOneHotCategorical": "relaxed_categorical",
    "FisherSnedecor": "fishersnedecor",
    "LowRankMultivariateNormal": "lowrank_multivariate_normal",
    "StudentT": "studentT",
}


def add_modules(package: str) -> None:
    members = vars(sys.modules[package])
    for name in members["__all__"]:
        if isinstance(family := members[name], type) and Distribution in family.__mro__[1:]:
            home = _IRREGULAR.get(name) or re.sub("(?<!^)(?=[A-Z])", "_", name).lower()
            path = f"{package}.{home}"
            members[home] = sys.modules.setdefault(path, ModuleType(path))
            setattr(members[home], name, family)

"""Which kernel stands in for which primitive."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tensorlab._backends.array_module import ArrayModule
from tensorlab._backends.interface import Kernel

Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: dict[str, Kernel] = {}
NUMPY = ArrayModule(np, "scipy")  # For an argument whose methods take an `xp`.

# From this many elements, a kernel beats a reference that takes several NumPy calls.
FEW = 512


def stands_in_for(*primitives: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        KERNELS.update(dict.fromkeys(primitives, function))
        return function

    return register

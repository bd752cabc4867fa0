"""CuPy, made to behave as NumPy does wherever an op's reference would notice."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._backends.cuda.faults import Faults
from tensorlab._backends.cuda.scatter import scatter


class CupyModule(ArrayModule):
    def __init__(self, faults: Faults) -> None:
        super().__init__(cupy, "cupyx.scipy")
        self.faults = faults

    def assign(self, target: Array, values: Array) -> None:
        # CuPy would make one memcpy of an overlapping copy, which CUDA leaves undefined.
        if isinstance(values, cupy.ndarray) and cupy.may_share_memory(target, values):
            values = values.copy()
        super().assign(target, values)

    def checked_index(
        self,
        index: Array,
        size: int,
        message: str,
        error: type[Exception] = IndexError,
        wrap: bool = True,
    ) -> Array:
        if not size:  # There is no entry to fall back on, so this one cannot wait.
            return super().checked_index(index, size, message, error, wrap)
        return self.faults.checked_index(index, size, message, error, wrap)

    def require(self, holds: Array, message: str, error: type[Exception] = RuntimeError) -> None:
        if isinstance(holds, cupy.ndarray):
            self.faults.require(holds, message, error)
        elif not np.all(holds):
            raise error(message)

    def scatter(self, target: Array, index: Any, values: Array, reduce: str = "add") -> None:
        scatter(target, index, values, reduce)

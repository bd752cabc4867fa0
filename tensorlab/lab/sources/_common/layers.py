"""One step's sample of a model's parameters and outputs. It holds only copies, on the host."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorlab._base.events import ParameterSample
from tensorlab.lab.sources._common.elements import (
    Elements,
    array_of,
    number_of,
    squared_norms,
)
from tensorlab.lab.sources._common.inspector import Inspector
from tensorlab.lab.sources._common.scopes import module_id, submodules

MOST_PARAMETERS = 2048  # Of one optimizer.
MOST_WEIGHTS = 2**18  # Elements that are copied to measure one step's update.
MOST_OF_OUTPUT = 2**14
_LEAST_OF_PARAMETER = 1024
# By a module's class: an output at or beyond these is saturated.
_BOUNDS = {
    "Sigmoid": (0.01, 0.99),
    "Tanh": (-0.99, 0.99),
    "Hardsigmoid": (0.0, 1.0),
    "ReLU6": (0.0, 6.0),
}


class OutputSample(NamedTuple):
    size: int
    elements: Elements
    bounds: tuple[float, float] | None

    def zero_fraction(self) -> float:
        values = array_of(self.elements)
        assert values is not None
        if self.bounds is None:
            return 1 - int(np.count_nonzero(values != 0)) / len(values)
        return float(np.mean((values <= self.bounds[0]) | (values >= self.bounds[1])))


def sample_output(inspector: Inspector, module: Any, output: Any) -> OutputSample | None:
    if type(output) is tuple and output:  # As a recurrent layer's.
        output = output[0]
    if not isinstance(output, inspector.tensor_type):
        return None
    if (elements := inspector.sample_elements(output, MOST_OF_OUTPUT)) is None:
        return None
    bounds = _BOUNDS.get(type(module).__name__)
    return OutputSample(math.prod(inspector.shape(output)), elements, bounds)


@dataclass(slots=True)
class _Parameter:
    tensor: int
    size: int
    dtype: str
    group: int
    most: int = 0  # How many of its elements are copied.
    before: Elements = None
    after: Elements = None
    squared_gradient: Elements | float = None


class UpdateSample:
    """Made before an optimizer's step, and finished after it."""

    def __init__(self, inspector: Inspector, optimizer: Any) -> None:
        self._inspector = inspector
        self._rows: dict[int, _Parameter] = {}  # By the parameter's `id`.
        self._scale: Elements = None
        self._overflowed: Elements = None
        for group, each in _trained(inspector, optimizer):
            if len(self._rows) < MOST_PARAMETERS:
                number, size = inspector.tensor_history(each).id, math.prod(inspector.shape(each))
                self._rows[id(each)] = _Parameter(number, size, inspector.dtype_name(each), group)
        left = MOST_WEIGHTS  # Small parameters are copied whole, and the rest share what is left.
        for at, row in enumerate(sorted(self._rows.values(), key=lambda row: row.size)):
            row.most = max(_LEAST_OF_PARAMETER, left // (len(self._rows) - at))
            left -= min(row.size, row.most)
        for row, parameter in self._paired(optimizer):
            row.before = inspector.sample_elements(parameter, row.most)
        # A fused optimizer of PyTorch's is handed scaled gradients, and skips the step by itself.
        self._scale, self._overflowed = (
            inspector.sample_elements(each, 1) if isinstance(each, inspector.tensor_type) else None
            for each in map(vars(optimizer).get, ("grad_scale", "found_inf"))
        )

    def measure_gradients(self, optimizer: Any) -> None:
        pairs = list(self._paired(optimizer))
        gradients = [self._inspector.gradient(parameter) for _, parameter in pairs]
        for (row, _), square in zip(pairs, squared_norms(self._inspector, gradients), strict=True):
            row.squared_gradient = square

    def finish(self, optimizer: Any) -> None:
        for row, parameter in self._paired(optimizer):
            if row.before is not None:
                row.after = self._inspector.sample_elements(parameter, row.most)

    def owners(self, models: Iterable[Any]) -> dict[int, tuple[int, ...]]:
        """The sampled modules' own parameters."""
        found, history = {}, self._inspector.tensor_history
        for model in models:
            for _, module in submodules(model):
                own = [each for each in module._parameters.values() if each is not None]
                if any(id(each) in self._rows for each in own):
                    found[module_id(module)] = tuple(history(each).id for each in own)
        return found

    def parts(self) -> Iterator[Any]:
        yield from (self._scale, self._overflowed)
        for row in self._rows.values():
            yield from (row.before, row.after, row.squared_gradient)

    def results(self, rates: list[float | None]) -> tuple[ParameterSample, ...]:
        """Once all `parts` have arrived. `rates` are those of the optimizer's groups."""
        if number_of(self._overflowed):
            return ()
        scale = number_of(self._scale) or 1.0
        with np.errstate(all="ignore"):
            return tuple(_result(row, scale, rates[row.group]) for row in self._rows.values())

    def _paired(self, optimizer: Any) -> Iterator[tuple[_Parameter, Any]]:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if row := self._rows.get(id(parameter)):
                    yield row, parameter


def _trained(inspector: Inspector, optimizer: Any) -> Iterator[tuple[int, Any]]:
    for number, group in enumerate(optimizer.param_groups):
        yield from ((number, each) for each in group["params"] if inspector.requires_grad(each))


def _result(row: _Parameter, scale: float, rate: float | None) -> ParameterSample:
    square = number_of(row.squared_gradient)
    gradient = None if square is None else math.sqrt(square) / scale
    before, after = array_of(row.before), array_of(row.after)
    if before is None or after is None or before.shape != after.shape:
        return ParameterSample(row.tensor, row.size, row.dtype, rate, gradient)
    change, whole = after - before, row.size / len(before)
    update, weight = (
        math.sqrt(whole * np.einsum("i,i", each, each, dtype=np.float64))
        for each in (change, before)
    )
    changed = int(np.count_nonzero(change != 0)) / len(change)
    return ParameterSample(row.tensor, row.size, row.dtype, rate, gradient, update, weight, changed)

"""Optimizers' updates: one pass over each parameter and its state."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlab._backends.cpu.jit import maths
from tensorlab._backends.cpu.jit.values import Value
from tensorlab._backends.cpu.kernels.copies import FLOATS
from tensorlab._backends.cpu.kernels.table import FEW, stands_in_for
from tensorlab._backends.cpu.loops import Loop

_COST = 4


def _update(
    primitive: str, coefficients: Callable[[Any, float], tuple[Any, ...]]
) -> Callable[[Callable[..., list[Any]]], None]:
    """Register a formula of a row and `coefficients(settings, step)`.

    It returns the new parameter and state. A coefficient that is None switches its term off.
    """

    def register(formula: Callable[..., list[Any]]) -> None:
        def written(*values: Any) -> list[Value]:
            return [value for value in formula(*values) if value is not None]

        loop = Loop(written, formula.__name__, _COST)

        @stands_in_for(primitive)
        def kernel(settings: Any, steps: Sequence[float], *tensors: Any) -> Any:
            arrays = [each for each in tensors if each is not None]
            if sum([each.size for each in arrays]) < 4 * FEW:
                return NotImplemented
            if not FLOATS.issuperset([each.dtype for each in arrays]):
                return NotImplemented
            if not all([each.flags.writeable for each in arrays]):
                return NotImplemented
            width = len(tensors) // len(steps)
            by_step = {step: _plain(coefficients(settings, step)) for step in set(steps)}
            for index, step in enumerate(steps):
                row = tensors[index * width : (index + 1) * width]
                if row[0].size:
                    results = [row[0], *[each for each in row[2:] if each is not None]]
                    loop.map(results, (*row, *by_step[step]))
            return None

    return register


def _plain(coefficients: Sequence[Any]) -> list[Any]:
    switches = (bool, np.bool_)
    return [
        None if each is None else bool(each) if isinstance(each, switches) else float(each)
        for each in coefficients
    ]


def _gradient(parameter: Value, grad: Value, sign: Value, decay: Value | None) -> Value:
    return grad * sign if decay is None else grad * sign + decay * parameter


def _sign_and_decay(settings: Any) -> tuple[float, float | None]:
    return -1.0 if settings.maximize else 1.0, settings.weight_decay or None


def _sgd_coefficients(s: Any, step: float) -> tuple[Any, ...]:
    return *_sign_and_decay(s), s.lr, s.momentum, 1 - s.dampening, step > 1, bool(s.nesterov)


@_update("SgdUpdate", _sgd_coefficients)
def _sgd(parameter: Value, grad: Value, velocity: Value | None, *rest: Any) -> list[Any]:
    sign, decay, lr, momentum, undamped, moving, nesterov = rest
    change = _gradient(parameter, grad, sign, decay)
    if velocity is not None:
        velocity = momentum * velocity + undamped * change if moving else change
        change = change + momentum * velocity if nesterov else velocity
    return [parameter - lr * change, velocity]


def _adam_coefficients(s: Any, step: float) -> tuple[Any, ...]:
    sign, decay = _sign_and_decay(s)
    decays = (None, 1 - s.lr * s.weight_decay) if s.decoupled else (decay, 1.0)
    corrections = s.lr / (1 - s.beta1**step), 1 / math.sqrt(1 - s.beta2**step)
    return sign, *decays, 1 - s.beta1, s.beta2, 1 - s.beta2, s.eps, *corrections


@_update("AdamUpdate", _adam_coefficients)
def _adam(
    parameter: Value, grad: Value, mean: Value, square: Value, largest: Value | None, *rest: Any
) -> list[Any]:
    sign, decay, shrink, gain1, beta2, gain2, eps, size, correction = rest
    grad = _gradient(parameter, grad, sign, decay)
    mean = mean + gain1 * (grad - mean)
    square = beta2 * square + gain2 * grad * grad
    largest = None if largest is None else maths.maximum(largest, square)
    scale = maths.sqrt(square if largest is None else largest) * correction + eps
    return [parameter * shrink - size * mean / scale, mean, square, largest]

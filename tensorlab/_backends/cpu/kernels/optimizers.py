"""Optimizers' updates: one pass over each parameter and its state."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlab._backends.cpu.jit import maths
from tensorlab._backends.cpu.jit.memory import rounded
from tensorlab._backends.cpu.jit.values import Value, where
from tensorlab._backends.cpu.kernels.common import FEW
from tensorlab._backends.cpu.kernels.copies import is_float
from tensorlab._backends.cpu.loops import Loop, signature
from tensorlab._backends.interface import Kernel

Rounding = Callable[[Value], Value]


def _update(
    coefficients: Callable[[Any, Any], tuple[Any, ...]],
) -> Callable[[Callable[..., list[Any]]], Kernel]:
    """Make a kernel from a formula of a row and `coefficients(settings, step)`.

    It returns the new parameter and state. A coefficient that is None switches its term off.
    Its first argument rounds a half type wherever the reference does.
    """

    def decorate(formula: Callable[..., list[Any]]) -> Kernel:
        def written(half: str | None, *values: Any) -> list[Value]:
            def r(value: Value) -> Value:
                return value if half is None else rounded(value, np.dtype(half))

            return [value for value in formula(r, *values) if value is not None]

        loop = Loop(written, formula.__name__)

        def kernel(settings: Any, steps: Sequence[Any], *tensors: Any) -> Any:
            arrays = [each for each in tensors if each is not None]
            if sum([each.size for each in arrays]) < 4 * FEW:
                return NotImplemented
            elements = {each.dtype for each in arrays}
            are_dense = all(each.flags.carray for each in arrays)  # That includes writeable.
            if not (are_dense or all(each.flags.writeable for each in arrays)):
                return NotImplemented
            if not all(map(is_float, elements)):
                return NotImplemented
            width = len(tensors) // len(steps)
            by_step = {step: _plain(coefficients(settings, step)) for step in set(steps)}
            rounds = arrays[0].itemsize == 2 and not getattr(settings, "fused", False)
            half = arrays[0].dtype.name if rounds else None
            # Rows of dense arrays of one dtype differ only in their sizes.
            absent = tuple([each is None for each in tensors[:width]])
            are_alike = are_dense and len(elements) == 1
            are_alike = are_alike and [each is None for each in tensors] == [*absent] * len(steps)
            kinds = {step: (half, *elements, absent, signature(by_step[step])) for step in by_step}
            for index, step in enumerate(steps):
                row = tensors[index * width : (index + 1) * width]
                if row[0].size:
                    results = [row[0], *[each for each in row[2:] if each is not None]]
                    key = (kinds[step], row[0].size) if are_alike else None
                    loop.map(results, (half, *row, *by_step[step]), key)
            return None

        return kernel

    return decorate


def _plain(coefficients: Sequence[Any]) -> list[Any]:
    switches = (bool, np.bool_)
    return [
        None if each is None else bool(each) if isinstance(each, switches) else float(each)
        for each in coefficients
    ]


def _gradient(
    r: Rounding, parameter: Value, grad: Value, sign: Value, decay: Value | None
) -> Value:
    return grad * sign if decay is None else r(grad * sign + decay * parameter)


def _sign_and_decay(settings: Any) -> tuple[float, float | None]:
    return -1.0 if settings.maximize else 1.0, settings.weight_decay or None


def _sgd_coefficients(s: Any, step: float) -> tuple[Any, ...]:
    return *_sign_and_decay(s), s.lr, s.momentum, 1 - s.dampening, step > 1, bool(s.nesterov)


@_update(_sgd_coefficients)
def sgd(
    r: Rounding, parameter: Value, grad: Value, velocity: Value | None, *rest: Any
) -> list[Any]:
    sign, decay, lr, momentum, undamped, moving, nesterov = rest
    change = _gradient(r, parameter, grad, sign, decay)
    if velocity is not None:
        velocity = r(r(momentum * velocity) + undamped * change) if moving else change
        change = r(change + momentum * velocity) if nesterov else velocity
    return [parameter - lr * change, velocity]


def _moment_coefficients(s: Any) -> tuple[Any, ...]:
    sign, decay = _sign_and_decay(s)
    decays = (None, 1 - s.lr * s.weight_decay) if s.decoupled_weight_decay else (decay, 1.0)
    return sign, *decays, 1 - s.beta1, s.beta2, 1 - s.beta2


def _moments(r: Rounding, parameter: Value, grad: Value, *rest: Any) -> list[Value]:
    """The parameter and the gradient after weight decay, and the two running means."""
    mean, square, sign, decay, shrink, gain1, beta2, gain2 = rest
    grad = _gradient(r, parameter, grad, sign, decay)
    mean, square = r(mean + gain1 * (grad - mean)), r(r(beta2 * square) + gain2 * grad * grad)
    return [r(parameter * shrink), grad, mean, square]


def _adam_coefficients(s: Any, step: float) -> tuple[Any, ...]:
    corrections = s.lr / (1 - s.beta1**step), 1 / math.sqrt(1 - s.beta2**step)
    return *_moment_coefficients(s), s.eps, *corrections


@_update(_adam_coefficients)
def adam(r: Rounding, *values: Any) -> list[Any]:
    largest, *shared, eps, size, correction = values[4:]
    parameter, _, mean, square = _moments(r, *values[:4], *shared)
    largest = None if largest is None else maths.maximum(largest, square)
    scale = r(r(r(maths.sqrt(square if largest is None else largest)) * correction) + eps)
    return [parameter - size * mean / scale, mean, square, largest]


def _adamax_coefficients(s: Any, step: float) -> tuple[Any, ...]:
    return *_sign_and_decay(s), 1 - s.beta1, s.beta2, s.eps, s.lr / (1 - s.beta1**step)


@_update(_adamax_coefficients)
def adamax(
    r: Rounding, parameter: Value, grad: Value, mean: Value, largest: Value, *rest: Any
) -> list[Any]:
    sign, decay, gain, beta2, eps, size = rest
    grad = _gradient(r, parameter, grad, sign, decay)
    mean = r(mean + gain * (grad - mean))
    largest = r(maths.maximum(beta2 * largest, abs(grad) + eps))
    return [parameter - size * mean / largest, mean, largest]


def _nadam_coefficients(s: Any, step: tuple[float, float, float]) -> tuple[Any, ...]:
    count, of_grad, of_mean = step
    correction = 1 / (1 - s.beta2**count)
    return *_moment_coefficients(s), s.eps, s.lr * of_grad, s.lr * of_mean, correction


@_update(_nadam_coefficients)
def nadam(r: Rounding, *values: Any) -> list[Any]:
    *shared, eps, of_grad, of_mean, correction = values
    parameter, grad, mean, square = _moments(r, *shared)
    scale = r(r(maths.sqrt(r(square * correction))) + eps)
    return [r(parameter - of_grad * grad / scale) - of_mean * mean / scale, mean, square]


def _radam_coefficients(s: Any, step: float) -> tuple[Any, ...]:
    limit, unseen = 2 / (1 - s.beta2) - 1, s.beta2**step
    length, trust = limit - 2 * step * unseen / (1 - unseen), None
    if length > 5:
        trust = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
    corrections = 1 / (1 - s.beta1**step), math.sqrt(1 - unseen)
    return *_moment_coefficients(s), s.eps, s.lr, *corrections, trust and math.sqrt(trust)


@_update(_radam_coefficients)
def radam(r: Rounding, *values: Any) -> list[Any]:
    *shared, eps, lr, of_mean, of_root, trust = values
    parameter, _, mean, square = _moments(r, *shared)
    change = r(r(mean * of_mean) * lr)
    if trust is not None:
        inverse = r(1 / r(r(maths.sqrt(square)) + eps))
        change = r(r(change * r(inverse * of_root)) * trust)
    return [parameter - change, mean, square]


def _rmsprop_coefficients(s: Any, step: float) -> tuple[Any, ...]:
    return *_sign_and_decay(s), s.lr, s.alpha, 1 - s.alpha, s.eps, s.momentum


@_update(_rmsprop_coefficients)
def rmsprop(r: Rounding, parameter: Value, grad: Value, square: Value, *rest: Any) -> list[Any]:
    velocity, mean, sign, decay, lr, alpha, gain, eps, momentum = rest
    grad = _gradient(r, parameter, grad, sign, decay)
    square = r(r(alpha * square) + gain * grad * grad)
    mean = None if mean is None else r(mean + gain * (grad - mean))
    change = grad / r(r(maths.sqrt(square if mean is None else r(square - mean * mean))) + eps)
    if velocity is not None:
        change = velocity = r(r(momentum * velocity) + change)
    return [parameter - lr * change, square, velocity, mean]


def _adagrad_coefficients(s: Any, step: float) -> tuple[Any, ...]:
    return *_sign_and_decay(s), s.lr / (1 + (step - 1) * s.lr_decay), s.eps


@_update(_adagrad_coefficients)
def adagrad(r: Rounding, parameter: Value, grad: Value, squares: Value, *rest: Any) -> list[Any]:
    sign, decay, rate, eps = rest
    grad = _gradient(r, parameter, grad, sign, decay)
    squares = r(squares + grad * grad)
    return [parameter - rate * grad / r(r(maths.sqrt(squares)) + eps), squares]


@_update(lambda s, step: (*_sign_and_decay(s), s.lr, s.rho, 1 - s.rho, s.eps))
def adadelta(
    r: Rounding, parameter: Value, grad: Value, square: Value, moved: Value, *rest: Any
) -> list[Any]:
    sign, decay, lr, rho, gain, eps = rest
    grad = _gradient(r, parameter, grad, sign, decay)
    square = r(r(rho * square) + gain * grad * grad)
    change = r(r(r(maths.sqrt(r(moved + eps))) / r(maths.sqrt(r(square + eps)))) * grad)
    return [parameter - lr * change, square, r(rho * moved) + gain * change * change]


@_update(lambda s, step: (*_sign_and_decay(s), 1 - s.lambd * step[0], *step))
def asgd(r: Rounding, parameter: Value, grad: Value, average: Value, *rest: Any) -> list[Any]:
    sign, decay, shrink, rate, weight = rest
    parameter = r(r(parameter * shrink) - rate * _gradient(r, parameter, grad, sign, decay))
    moved = average + r(r(parameter - average) * weight)
    return [parameter, where(weight == 1, parameter, moved)]


@_update(lambda s, step: (-1.0 if s.maximize else 1.0, *s[:4]))
def rprop(
    r: Rounding, parameter: Value, grad: Value, previous: Value, size: Value, *rest: Any
) -> list[Any]:
    sign, shrink, grow, smallest, largest = rest
    agreement = r(grad * sign * previous)
    size = size * r(where(agreement > 0, grow, where(agreement < 0, shrink, 1)))
    size = r(maths.minimum(maths.maximum(size, smallest), largest))
    grad = where(agreement < 0, 0, grad * sign)
    return [parameter - where(grad > 0, size, where(grad < 0, -size, grad)), grad, size]

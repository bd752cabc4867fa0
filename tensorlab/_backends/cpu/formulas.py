"""Pointwise primitives as arithmetic on symbolic values, by their class names.

A formula takes a namespace of functions, and then the primitive's arguments. With `jit.maths` it
writes LLVM IR, for an eager kernel or a fused one; `compile` has another namespace for CUDA C.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

Formula = Callable[..., Any]

_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _gelu_gate(m: Any, a: Any) -> Any:
    return m.sigmoid(a * (2 * _TANH_SCALE + 2 * _TANH_SCALE * _TANH_CUBIC * (a * a)))


def _gelu(m: Any, a: Any, approximate: str) -> Any:
    return a * (_gelu_gate(m, a) if approximate == "tanh" else m.normal_cdf(a))


def _gelu_backward(m: Any, grad: Any, a: Any, approximate: str) -> Any:
    if approximate != "tanh":
        return grad * (m.normal_cdf(a) + a * m.decay(a * a * -0.5) * (2 * math.pi) ** -0.5)
    gate, slope = _gelu_gate(m, a), 2 * _TANH_SCALE + 6 * _TANH_SCALE * _TANH_CUBIC * (a * a)
    return grad * (gate + a * (gate * (1 - gate)) * slope)


def _silu_backward(m: Any, grad: Any, a: Any) -> Any:
    gate = m.sigmoid(a)
    return grad * gate * (1 + a * (1 - gate))


def _softplus(m: Any, a: Any) -> Any:
    return m.maximum(a, 0) + m.log1p(m.exp(-abs(a)))


def _mish_backward(m: Any, grad: Any, a: Any) -> Any:
    gate = m.tanh(_softplus(m, a))
    return grad * (gate + a * m.sigmoid(a) * (1 - gate * gate))


def _clamp(m: Any, a: Any, low: Any, high: Any) -> Any:
    raised = a if low is None else m.maximum(a, low)
    return raised if high is None else m.minimum(raised, high)


def _lerp(m: Any, a: Any, b: Any, weight: Any) -> Any:
    return m.where(abs(weight) < 0.5, a + weight * (b - a), b - (1 - weight) * (b - a))


def _elu(m: Any, a: Any, alpha: Any, scale: Any, rate: Any) -> Any:
    return m.where(a > 0, a, alpha * m.expm1(a * rate)) * scale


# A few instructions each.
LIGHT: dict[str, Formula] = {
    "Add": lambda m, a, b, alpha: a + b * alpha,
    "Sub": lambda m, a, b, alpha: a - b * alpha,
    "Rsub": lambda m, a, b, alpha: b - a * alpha,
    "Neg": lambda m, a: -a,
    "Mul": lambda m, a, b: a * b,
    "Div": lambda m, a, b: a / b,
    "Reciprocal": lambda m, a: 1 / a,
    "Addcmul": lambda m, a, b, c, value: a + b * value * c,
    "Addcdiv": lambda m, a, b, c, value: a + b * value / c,
    "Lerp": _lerp,
    "Abs": lambda m, a: abs(a),
    "Sign": lambda m, a: m.where(a > 0, 1, m.where(a < 0, -1, m.where(a == 0, a, 0))),
    "Floor": lambda m, a: m.floor(a),
    "Ceil": lambda m, a: m.ceil(a),
    "Sqrt": lambda m, a: m.sqrt(a),
    "Rsqrt": lambda m, a: 1 / m.sqrt(a),
    "Square": lambda m, a: a * a,
    "Cube": lambda m, a: a * a * a,
    "InverseSquare": lambda m, a: 1 / (a * a),
    "Identity": lambda m, a: a,
    "Eq": lambda m, a, b: a == b,
    "Ne": lambda m, a, b: a != b,
    "Lt": lambda m, a, b: a < b,
    "Le": lambda m, a, b: a <= b,
    "Gt": lambda m, a, b: a > b,
    "Ge": lambda m, a, b: a >= b,
    "Isnan": lambda m, a: a != a,
    "Isinf": lambda m, a: abs(a) == math.inf,
    "Isfinite": lambda m, a: abs(a) < math.inf,
    "Where": lambda m, condition, a, b: m.where(condition, a, b),
    "MaskedFill": lambda m, a, mask, value: m.where(mask, value, a),
    "Maximum": lambda m, a, b: m.maximum(a, b),
    "Minimum": lambda m, a, b: m.minimum(a, b),
    "Clamp": _clamp,
    "Relu": lambda m, a: m.where(a < 0, 0, a),
    "ReluBackward": lambda m, grad, y: m.where(y <= 0, 0, grad),
    "SigmoidBackward": lambda m, grad, y: grad * ((1 - y) * y),
    "TanhBackward": lambda m, grad, y: grad * (1 - y * y),
    "LeakyRelu": lambda m, a, slope: m.where(a > 0, a, a * slope),
    "LeakyReluBackward": lambda m, grad, a, slope: m.where(a > 0, grad, grad * slope),
    "Prelu": lambda m, a, slope: m.where(a > 0, a, a * slope),
    "Hardtanh": _clamp,
    "HardtanhBackward": lambda m, grad, a, low, high: m.where((a <= low) | (a >= high), 0, grad),
    "Hardsigmoid": lambda m, a: _clamp(m, a + 3, 0, 6) / 6,
    "Hardswish": lambda m, a: a * _clamp(m, a + 3, 0, 6) / 6,
    "HardswishBackward": lambda m, grad, a: m.where(
        a <= -3, 0, m.where(a < 3, grad * (a / 3 + 0.5), grad)
    ),
    "Threshold": lambda m, a, limit, value: m.where(a <= limit, value, a),
    "Dropout": lambda m, a, keep, scale: m.where(keep, a, a * 0) * scale,
    "MseLossBackward": lambda m, grad, a, b, share: (a - b) * (2 * share) * grad,
    "HuberLossBackward": lambda m, grad, a, b, delta, share: (
        _clamp(m, a - b, -delta, delta) * share * grad
    ),
}

# A polynomial or two each.
HEAVY: dict[str, Formula] = {
    "Exp": lambda m, a: m.exp(a),
    "Expm1": lambda m, a: m.expm1(a),
    "Log": lambda m, a: m.log(a),
    "Log1p": lambda m, a: m.log1p(a),
    "Tanh": lambda m, a: m.tanh(a),
    "Sigmoid": lambda m, a: m.sigmoid(a),
    "Erf": lambda m, a: m.erf(a),
    "Gelu": _gelu,
    "GeluBackward": _gelu_backward,
    "Silu": lambda m, a: a / (1 + m.exp(-a)),
    "SiluBackward": _silu_backward,
    "Mish": lambda m, a: a * m.tanh(_softplus(m, a)),
    "MishBackward": _mish_backward,
    "Softplus": lambda m, a, beta, threshold: m.where(
        a * beta > threshold, a, _softplus(m, a * beta) / beta
    ),
    "SoftplusBackward": lambda m, grad, a, beta, threshold: m.where(
        a * beta > threshold, grad, grad * m.sigmoid(a * beta)
    ),
    "LogSigmoid": lambda m, a: -_softplus(m, -a),
    "LogSigmoidBackward": lambda m, grad, a: grad * m.sigmoid(-a),
    "Elu": _elu,
    "Celu": _elu,
    "EluBackward": lambda m, grad, a, alpha, scale, rate: (
        grad * scale * m.where(a > 0, 1, alpha * rate * m.exp(a * rate))
    ),
}

# Worth having only within a chain. Alone, NumPy's are as quick.
CHAINED: dict[str, Formula] = {
    "Sin": lambda m, a: m.sin(a),
    "Cos": lambda m, a: m.cos(a),
    "Pow": lambda m, a, exponent: m.power(a, exponent),
    "PowTensor": lambda m, a, exponent: m.power(a, exponent),
    "PowOfNumber": lambda m, a, exponent: m.power(a, exponent),
}

# Of bools only.
LOGICAL: dict[str, Formula] = {
    "LogicalNot": lambda m, a: ~a,
    "LogicalAnd": lambda m, a, b: a & b,
    "LogicalOr": lambda m, a, b: a | b,
    "LogicalXor": lambda m, a, b: a ^ b,
    "BitwiseNot": lambda m, a: ~a,
    "BitwiseAnd": lambda m, a, b: a & b,
    "BitwiseOr": lambda m, a, b: a | b,
    "BitwiseXor": lambda m, a, b: a ^ b,
}

FORMULAS = LIGHT | HEAVY | CHAINED | LOGICAL

_POWERS = {
    1: "Identity",
    2: "Square",
    3: "Cube",
    0.5: "Sqrt",
    -0.5: "Rsqrt",
    -1: "Reciprocal",
    -2: "InverseSquare",
}


def specialised(name: str, args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The formula for a primitive's call, and its arguments. Common powers need no `pow`."""
    if name == "Pow" and args[1] in _POWERS:
        return _POWERS[args[1]], args[:1]
    return name, args

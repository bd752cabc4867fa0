"""Turns an elementwise reference into CUDA C, by running it on symbols in place of arrays.

The reference runs on every call, which costs less than the launches that it saves. So it may branch
on its constants as it likes, and each number that meets a symbol becomes a kernel argument.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import ml_dtypes
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tensorlab._backends.array_module import Array, ArrayModule

FLOAT32, BOOL = np.dtype("f4"), np.dtype("?")
HALVES = (np.dtype("f2"), np.dtype(ml_dtypes.bfloat16))
C_TYPES = {
    BOOL: "bool",
    np.dtype("u1"): "unsigned char",
    np.dtype("i1"): "signed char",
    np.dtype("i2"): "short",
    np.dtype("i4"): "int",
    np.dtype("i8"): "long long",
    HALVES[0]: "float16",
    HALVES[1]: "bfloat16",
    FLOAT32: "float",
    np.dtype("f8"): "double",
}

# By the name of the ufunc. Integer division, powers and shifts have corner cases: CuPy keeps those.
_ANY_NUMBER = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "negative": "-{0}",
    "positive": "{0}",
    "conjugate": "{0}",
    "square": "{0} * {0}",
    "absolute": "{0} < 0 ? -{0} : {0}",
    "sign": "{0} != {0} ? {0} : ({0} > 0) - ({0} < 0)",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "logical_and": "{0} && {1}",
    "logical_or": "{0} || {1}",
    "logical_not": "!{0}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
}
_AS_IN_C = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "erf", "erfc"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc", "rint"),
    *("isnan", "isinf", "isfinite", "signbit"),
)
_FLOATS = {
    **_ANY_NUMBER,
    **{name: name + "({0})" for name in _AS_IN_C},
    **{f"arc{name}": f"a{name}({{0}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: name + "({0}, {1})" for name in ("copysign", "fmax", "fmin", "fmod", "hypot")},
    "absolute": "fabs({0})",
    "arctan2": "atan2({0}, {1})",
    "divide": "{0} / {1}",
    "expit": "1 / (1 + exp(-{0}))",
    "power": "pow({0}, {1})",
    "reciprocal": "1 / {0}",
}
_INTEGERS = {**_ANY_NUMBER, "invert": "~{0}"}
_FORMULAS = {"f": _FLOATS, "i": _INTEGERS, "u": _INTEGERS, "b": {**_ANY_NUMBER, "invert": "!{0}"}}


class Untraceable(Exception):
    """The reference does something that is not a formula of one element."""


class Trace:
    """C statements, and the numbers that they know as `s0`, `s1` and so on."""

    def __init__(self) -> None:
        self.statements: list[str] = []
        self.scalars: list[np.generic] = []

    def define(self, element: np.dtype[Any], expression: str) -> Symbol:
        name = f"v{len(self.statements)}"
        self.statements.append(f"const {c_type(element)} {name}({expression});")
        return Symbol(self, name, element)

    def read(self, operand: Any, element: np.dtype[Any]) -> str:
        """An expression for a symbol or a number, as this dtype."""
        if type(operand) is Symbol:
            return operand.astype(element, copy=False).name
        if not isinstance(operand, (int, float, np.generic)) or element in HALVES:
            raise Untraceable
        self.scalars.append(element.type(operand))
        return f"s{len(self.scalars) - 1}"


def c_type(element: np.dtype[Any]) -> str:
    if element not in C_TYPES:
        raise Untraceable
    return C_TYPES[element]


def _kind_of(operand: Any) -> Any:
    """A dtype, or `int` or `float` for a Python number, which takes that of the other operand."""
    if type(operand) in (int, float):
        return type(operand)
    if type(operand) is bool:
        return BOOL
    if isinstance(operand, (Symbol, np.generic)):
        return operand.dtype
    raise Untraceable


@functools.cache
def _resolve(ufunc: np.ufunc, *kinds: Any) -> tuple[str, list[np.dtype[Any]], np.dtype[Any]] | None:
    """The formula, and the dtypes that NumPy would compute in and return."""
    try:
        *inputs, output = ufunc.resolve_dtypes((*kinds, None))
    except TypeError:
        return None
    formula = _FORMULAS.get(inputs[0].kind, {}).get(ufunc.__name__)
    return None if formula is None or inputs[0] in HALVES else (formula, inputs, output)


class Symbol(NDArrayOperatorsMixin):
    """One element of an array, held in the C variable `name`."""

    __slots__ = ("dtype", "name", "trace")

    def __init__(self, trace: Trace, name: str, element: np.dtype[Any]) -> None:
        self.trace, self.name, self.dtype = trace, name, element

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        if options or method != "__call__" or not isinstance(out, Symbol | None):
            raise Untraceable
        resolved = _resolve(ufunc, *map(_kind_of, operands))
        if resolved is None:
            raise Untraceable
        formula, inputs, output = resolved
        result = self.trace.define(output, formula.format(*map(self.trace.read, operands, inputs)))
        return result if out is None else out.become(result)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if kwargs or (function, len(args)) not in _FUNCTIONS:
            raise Untraceable
        return _FUNCTIONS[function, len(args)](self.trace, *args)

    def astype(self, element: Any, copy: bool = True) -> Symbol:
        element = np.dtype(element)
        if element == self.dtype:
            return Symbol(self.trace, self.name, element) if copy else self
        through_float = self.dtype in HALVES or element in HALVES
        return self.trace.define(element, f"(float){self.name}" if through_float else self.name)

    def become(self, value: Any) -> Symbol:
        """Write to the array that this stands for."""
        self.name = self.trace.read(value, self.dtype)
        return self

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Untraceable

    __getattr__ = __getitem__ = __setitem__ = __len__ = __array__ = _refuse
    __bool__ = __int__ = __index__ = __float__ = __complex__ = _refuse


def _where(trace: Trace, condition: Any, a: Any, b: Any) -> Symbol:
    element = np.result_type(*[each.dtype if type(each) is Symbol else each for each in (a, b)])
    test = trace.read(condition, BOOL)
    return trace.define(element, f"{test} ? {trace.read(a, element)} : {trace.read(b, element)}")


def _clip(trace: Trace, a: Any, low: Any, high: Any) -> Any:
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


_FUNCTIONS: dict[tuple[Any, int], Callable[..., Any]] = {
    (np.where, 3): _where,
    (np.clip, 3): _clip,
    (np.zeros_like, 1): lambda trace, a: trace.define(a.dtype, "0.f"),
    (np.ones_like, 1): lambda trace, a: trace.define(a.dtype, "1.f"),
}


class SymbolModule(ArrayModule):
    """NumPy hands each call with a symbol in it to that symbol, and does the others itself."""

    ndarray = Symbol

    def assign(self, target: Array, values: Array) -> None:
        if type(target) is not Symbol:
            raise Untraceable
        target.become(values)


SYMBOLS = SymbolModule(np, "scipy")

"""Assertions for tests of tensor code."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from tensorlab._base import dtypes
from tensorlab._ops.placement import tensor
from tensorlab._tensor import Tensor

__all__ = ["assert_close"]

_TOLERANCES = {  # Relative and absolute, by the dtype's real part.
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Assert `|actual - expected| <= atol + rtol * |expected|` for every element.

    They may be tensors, arrays, numbers, or sequences and mappings of those. The default
    tolerances depend on the dtype, and are zero for integers.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("Both 'rtol' and 'atol' must be either specified or omitted")
    wanted = {"shape": True, "device": check_device, "dtype": check_dtype, "stride": check_stride}

    def compare(got: Any, want: Any) -> tuple[str, str] | None:
        """The first problem, and the path to it."""
        keys: Any = None
        if isinstance(got, Mapping) and isinstance(want, Mapping):
            if got.keys() != want.keys():
                return f"The keys of the mappings do not match: {got.keys() ^ want.keys()}", ""
            keys = want
        elif all(isinstance(each, Sequence) and not isinstance(each, str) for each in (got, want)):
            if len(got) != len(want):
                return f"The length of the sequences mismatch: {len(got)} != {len(want)}", ""
            keys = range(len(want))
        elif got is not None or want is not None:
            pair = _as_tensors(got, want, allow_subclasses)
            names = [name for name, checked in wanted.items() if checked]
            problem = _attribute_mismatch(*pair, names) or _value_mismatch(
                *pair, rtol, atol, equal_nan
            )
            return (problem, "") if problem else None
        for key in keys or ():
            if found := compare(got[key], want[key]):
                return found[0], f"[{key!r}]{found[1]}"
        return None

    if found := compare(actual, expected):
        text = found[0] + (f"\n\nThe failure occurred for item {found[1]}" if found[1] else "")
        raise AssertionError(msg(text) if callable(msg) else msg or text)


def _as_tensors(got: Any, want: Any, allow_subclasses: bool) -> tuple[Tensor, Tensor]:
    if isinstance(got, Number) and isinstance(want, Number):
        return _as_widest(got), _as_widest(want)
    related = isinstance(got, type(want)) or isinstance(want, type(got))
    if not (related if allow_subclasses else type(got) is type(want)):
        raise TypeError(f"cannot compare a {type(got).__name__} with a {type(want).__name__}")
    if isinstance(got, Tensor):
        return got, want
    return tensor(got), tensor(want)


def _as_widest(number: Any) -> Tensor:
    plain = number.item() if isinstance(number, np.generic) else number
    return tensor(np.array(plain), device="cpu")


def _attribute_mismatch(got: Tensor, want: Tensor, names: list[str]) -> str | None:
    for name in names:
        ours, theirs = (t.stride() if name == "stride" else getattr(t, name) for t in (got, want))
        if ours != theirs:
            return f"The values for attribute '{name}' do not match: {ours} != {theirs}."
    return None


def _value_mismatch(
    got: Tensor, want: Tensor, rtol: float | None, atol: float | None, equal_nan: bool
) -> str | None:
    if got.is_meta or want.is_meta:
        return None
    if rtol is None or atol is None:
        rtol, atol = max(_TOLERANCES.get(t.dtype.to_real(), (0, 0)) for t in (got, want))
    common = dtypes.promote_types(got.dtype, want.dtype)
    inexact = common._kind >= dtypes.FLOATING
    wide = dtypes.promote_types(common, dtypes.float64) if inexact else dtypes.int64
    a, b = (each.detach().cpu().to(wide).numpy() for each in (got, want))
    with np.errstate(all="ignore"):
        close = np.isclose(a, b, rtol, atol, equal_nan) if inexact or rtol or atol else a == b
        if np.all(close):
            return None
        absolute = np.where(close, 0, np.abs(a - b))
        relative = np.where(close, 0, absolute / np.abs(b))
    wrong = a.size - np.count_nonzero(close)
    lines = [f"Tensors are not close!\n\nMismatched elements: {wrong} / {a.size}"]
    for kind, errors, allowed in (("absolute", absolute, atol), ("relative", relative, rtol)):
        index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
        lines.append(
            f"Greatest {kind} difference: {errors[index]} at index {index} ({allowed} allowed)"
        )
    return "\n".join(lines)

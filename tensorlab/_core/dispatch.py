"""The one dispatcher. It decides once for each kind of call, and looks the decision up after that.

A kind of call is a primitive, its tensors' `TensorKey`s, and its other arguments. A pointwise
primitive's numbers count only by their types, since they often change from call to call.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from itertools import repeat
from types import FunctionType
from typing import Any

from tensorlab._backends.interface import Backend
from tensorlab._base import dtypes
from tensorlab._base.modes import modes
from tensorlab._core.binding import bind
from tensorlab._core.calls import Call
from tensorlab._core.codegen import FunctionBuilder
from tensorlab._core.interceptor import intercept
from tensorlab._core.primitive import Primitive
from tensorlab._core.tensor_base import TensorBase
from tensorlab._core.tensor_key import key_of

_MOST_KINDS = 4096
_MOST_ARGUMENTS = 32
_MOST_UPDATED = 512  # Each subset of parameters that has gradients is a kind, and takes room.
_ATOMS = (type(None), bool, int, float, str, dtypes.dtype, Enum, type, FunctionType)
_KEY = repeat("_tensor_key")

_bound: dict[Any, Callable[..., Any]] = {}
_seen_once: set[Any] = set()  # Apart, so that calls which never repeat evict none that do.


def apply(op: type[Primitive], *args: Any) -> Any:
    """Run a primitive where its tensors are. Returns a tensor, or a tuple if the rule is a list."""
    if modes.interceptors:
        return intercept(apply, op, *args)
    if op.execute is not None:
        return op.execute(*args)
    if not op.rule_reads_numbers:
        return op.call(*args)
    if len(args) > _MOST_ARGUMENTS:
        return _decide(op, None, *args)
    try:
        run = _bound.get((op, *map(getattr, args, _KEY, args), *map(type, args)))
    except TypeError:  # An argument has no hash.
        run = None
    return _decide(op, None, *args) if run is None else run(*args)


def create(op: type[Primitive], backend: Backend, *args: Any) -> Any:
    """Run a primitive that needs to be told its device, because it has no tensor to follow."""
    if modes.interceptors:
        return intercept(create, op, backend, *args)
    return _decide(op, backend, *args)


def entry_point(
    op: type[Primitive],
    constants: Sequence[Any] = (),
    otherwise: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """`apply` for one pointwise primitive, with the lookup written out for its arguments.

    An operator fixes the trailing `constants`, and checks what is not yet bound in `otherwise`.
    """
    names = [f"a{at}" for at in range(len(op.parameters) - len(constants))]
    source = FunctionBuilder(
        "call",
        names,
        op=op,
        TensorBase=TensorBase,
        modes=modes,
        find=_bound.get,
        otherwise=otherwise or partial(_apply_unbound, op),
    )
    keys = [f"{a}._tensor_key if isinstance({a}, TensorBase) else type({a})" for a in names]
    keys += [source.constant(type(each)) for each in constants]
    args = ", ".join([*names, *map(source.constant, constants)])
    source.add(
        f"run = find((op, {', '.join(keys)}))",
        "if run is None or modes.interceptors:",
        f"    return otherwise({args})",
        f"return run({args})",
    )
    return source.build()


def forget_decisions() -> None:
    """Call this when something changes that a rule or the choice of a kernel reads."""
    _bound.clear()
    _seen_once.clear()


def _apply_unbound(op: type[Primitive], *args: Any) -> Any:
    return intercept(apply, op, *args) if modes.interceptors else _decide(op, None, *args)


def _decide(op: type[Primitive], backend: Backend | None, *args: Any) -> Any:
    """Run a call that the lookup missed, and bind it if it is the second of its kind."""
    kind = _kind_of(op, backend, args)
    if run := _bound.get(kind):  # A tensor did not have its key yet.
        return run(*args)
    call = Call(op, args, backend)
    if kind not in _seen_once:
        if len(_seen_once) >= _MOST_KINDS:
            _seen_once.clear()
        if kind is not None:
            _seen_once.add(kind)
        return call.run(*args)
    call.kept()
    results = call.run(*args)  # First, to see whether the tuned kernel takes it.
    call.drop_declined_kernel(args)
    if len(_bound) >= _MOST_KINDS:
        _bound.clear()
    run = bind(call, args) if len(args) <= _MOST_ARGUMENTS else call.run
    if _may_read_default_dtype(call, args):
        run = partial(_under_default_dtype, dtypes.get_default_dtype(), run, op, backend)
    _bound[kind] = run
    return results


def _may_read_default_dtype(call: Call, args: Sequence[Any]) -> bool:
    """A floating tensor decides the promotion, unless a complex number outranks it."""
    floats = [args[at]._dtype._kind >= dtypes.FLOATING for at in call.tensors]
    return not (floats and all(floats)) or any(isinstance(arg, complex) for arg in args)


def _under_default_dtype(
    default: dtypes.dtype, run: Callable[..., Any], op: Any, backend: Backend | None, *args: Any
) -> Any:
    if dtypes.get_default_dtype() is default:
        return run(*args)
    forget_decisions()
    return _decide(op, backend, *args)


def _kind_of(op: type[Primitive], backend: Backend | None, args: Sequence[Any]) -> Any:
    """The key that `apply` or an entry point looks up; None if the call cannot be kept."""
    if op.mutates and op.variadic:  # An optimizer's update, whose rule reads only its tensors.
        if len(tensors := args[len(op.parameters) - 1 :]) > _MOST_UPDATED:
            return None
        return op, *[
            each._tensor_key or key_of(each) if isinstance(each, TensorBase) else type(each)
            for each in tensors
        ]
    kind: list[Any] = [op if backend is None else (op, backend)]
    if len(args) > _MOST_ARGUMENTS:  # Many pieces are kept if they are alike, as one and a count.
        first = len(op.parameters) - 1
        keys = set(map(getattr, args[first:], _KEY, repeat(None)))
        if len(keys) > 1 or None in keys:
            return None
        kind, args = [(*kind, len(args))], args[: first + 1]
    for arg in args:
        if isinstance(arg, TensorBase):
            kind.append(key_of(arg))
        elif not op.rule_reads_numbers:
            kind.append(type(arg))
        elif is_constant(arg):
            kind.append(arg)
        else:
            return None
    if op.rule_reads_numbers:
        kind += map(type, args)  # 1, 1.0 and True are equal.
    return tuple(kind)


def is_constant(value: Any) -> bool:
    """Whether it can never change, and keeps nothing large alive."""
    if isinstance(value, _ATOMS):
        return type(value) is not FunctionType or value.__closure__ is None
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    is_frozen = dataclasses.is_dataclass(value) and type(value).__hash__ not in (
        None,
        object.__hash__,
    )
    return is_frozen and all(is_constant(getattr(value, f.name)) for f in dataclasses.fields(value))

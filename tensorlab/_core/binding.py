"""Writes out, as one function, what `Call.run` does for one kind of call.

On small tensors Python's loops and calls cost more than the arithmetic. Seeded tests hold the
function to the same bits, strides and graph as `Call.run`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from time import perf_counter
from typing import Any, cast

import numpy as np

from tensorlab._backends.cpu import HOST, quiet
from tensorlab._backends.ledger import ledger
from tensorlab._backends.meta import META
from tensorlab._backends.meta_array import MetaArray
from tensorlab._base.dtypes import FLOATING
from tensorlab._base.modes import modes
from tensorlab._base.spans import Span
from tensorlab._core.array_calls import array_function, as_ufunc
from tensorlab._core.calls import Call, finish
from tensorlab._core.codegen import FunctionBuilder
from tensorlab._core.graph import edge_of, record_node
from tensorlab._core.observer import slot
from tensorlab._core.saved import save
from tensorlab._core.storage import Storage
from tensorlab._core.tensor_base import constructor
from tensorlab._core.tensor_key import key_of, stand_in
from tensorlab._core.tracking import BackwardRule, PrimitiveNode, differentiable_positions

_GLOBALS = {
    "PrimitiveNode": PrimitiveNode,
    "Span": Span,
    "Storage": Storage,
    "blank": object.__new__,
    "edge_of": edge_of,
    "finish": finish,
    "inf": inf,
    "ledger": ledger,
    "modes": modes,
    "perf_counter": perf_counter,
    "quiet": quiet.copy,
    "record_node": record_node,
    "slot": slot,
}


def bind(call: Call, args: Sequence[Any]) -> Callable[..., Any]:
    """The function for calls like this one, which has just run with these arguments."""
    op, backend = call.op, call.backend
    is_usual = call.is_single and call.keys and call.keys[0].size and call.has_data
    has_effects = op.mutates or op.syncs or op.outputs is None or len(op.outputs) != 1
    uses_numpy = backend is not META and backend.xp is HOST.xp
    if not is_usual or has_effects or call.host_scalars or not uses_numpy:
        return call.run
    (key,), names = call.keys, [f"a{at}" for at in range(len(args))]
    source = FunctionBuilder(
        op.name,
        names,
        **_GLOBALS,
        Tensor=constructor.tensor_class,
        backend=backend,
        call=call,
        element=key.dtype,
        key=key,
        op=op,
    )
    given = "".join(f"{name}, " for name in names)
    source.add(
        f"if backend.data_limit != inf{' or backend.retired' * backend.is_gpu}:",
        f"    return call.run({given})",
        "storage = blank(Storage)",
        "storage.backend = backend",
        "storage.version = -modes.inference",
        "storage.entry = storage.tag = None",
        "storage.pinned = storage.exposed = False",
    )
    if backend.is_gpu:
        unset = MetaArray(key.dtype._numpy, key.shape, key.strides)
        source.add(
            f"storage.owner = {source.constant(unset)}",
            f"storage.entry = ledger.enter(storage, backend, {source.constant(unset.nbytes)})",
            "observer = slot.observer",
            "mark = backend.begin(observer is not None)",
        )
    else:
        source.add("if observer := slot.observer:", "    started = perf_counter()")
    source.add(
        "try:",
        f"    storage.owner = array = {_computation(source, call, args)}",
        "except MemoryError:",
        "    raise call.out_of_host_memory() from None",
        "result = blank(Tensor)",
        "result._data = array",
        "result._dtype = element",
        "result._tensor_key = key",
        "result._storage = result._counter = storage",
        "result._edge = None",
        "result._tracked = False",
    )
    if backend.is_gpu:
        source.add(f"finish(op, ({given}), (result,), backend, mark, observer, call)")
    else:
        source.add(
            "if observer:",
            "    span = Span(started, perf_counter() - started)",
            f"    observer.kernel(op.name, backend, ({given}), (result,), span, call)",
        )
    if key.dtype._kind >= FLOATING:
        _add_node(source, call, args)
    source.add("return result")
    return source.build()


def _computation(source: FunctionBuilder, call: Call, args: Sequence[Any]) -> str:
    arrays = [f"a{at}._data" if at in call.tensors else f"a{at}" for at in range(len(args))]
    general = f"quiet().run({', '.join([source.constant(array_function(call, args)), *arrays])})"
    if (found := as_ufunc(call, args)) is None:
        return general
    operands = [_ufunc_operand(source, call, args, each) for each in found.operands]
    quick = f"quiet().run({', '.join([source.constant(found.function), *operands])})"
    conditions = [f"a{at} == {source.constant(value)}" for at, value in found.assumed.items()]
    # NumPy would round a larger integer in another way, or take one that PyTorch refuses.
    conditions += [f"abs(a{at}) < 2**53" for at in found.operands if _is_integer(at, args)]
    return f"{quick} if {' and '.join(conditions)} else {general}" if conditions else quick


def _ufunc_operand(source: FunctionBuilder, call: Call, args: Sequence[Any], operand: Any) -> str:
    """NumPy takes an array of no dimensions sooner than a number, which is usually the same."""
    if type(operand) is not int:
        return source.constant(np.array(operand))
    if operand in call.tensors:
        return f"a{operand}._data"
    number, op = args[operand], cast("Any", call.op)
    if type(number) is float and not number:  # 0.0 and -0.0 are equal.
        return f"a{operand}"
    ready = np.array(quiet.copy().run(op.as_scalar, number, call.specs[0].compute))
    return f"{source.constant(ready)} if a{operand} == {source.constant(number)} else a{operand}"


def _is_integer(operand: Any, args: Sequence[Any]) -> bool:
    return type(operand) is int and type(args[operand]) is int


def _add_node(source: FunctionBuilder, call: Call, args: Sequence[Any]) -> None:
    """What `record_call` does."""
    positions = differentiable_positions(call.op, len(args))
    inputs = [at for at in positions if at in call.tensors]
    if not inputs:
        return
    tracked = " or ".join(f"a{at}._tracked" for at in inputs)
    source.add(f"if ({tracked}) and modes.grad_enabled:")
    for at in inputs:
        source.add(
            f"e{at} = a{at}._edge",
            f"if a{at}._tracked and (e{at} is None or a{at}._view is not None):",
            f"    e{at} = edge_of(a{at})",
            depth=1,
        )
    needs = " + ".join(f"(0 if e{at} is None else {1 << positions.index(at)})" for at in inputs)
    edges = "".join(f"e{at}, " if at in inputs else "None, " for at in positions)
    given = "".join(f"a{at}, " for at in range(len(args)))
    source.add(
        f"if needs := {needs}:",
        "    node = PrimitiveNode()",
        f"    node._rule, saving, node._programs = {source.constant(_Rules(call, args))}[needs]",
        f"    node._edges = {edges}",
        f"    node._saved = saving({given}result)",
        "    node._hooks = None",
        "    node._output_count = 1",
        "    record_node(node, (result,))",
        depth=1,
    )


class _Rules(dict[int, Any]):
    """By the inputs that need a gradient, a bit each: the rule, what saves for it, its programs."""

    def __init__(self, call: Call, args: Sequence[Any]) -> None:
        self._call, self._count = call, len(args)
        self._stand_ins = [
            stand_in(key_of(arg)) if at in call.tensors else None for at, arg in enumerate(args)
        ]

    def __missing__(self, needs: int) -> Any:
        call, names = self._call, [f"a{at}" for at in range(self._count)]
        inputs = range(len(differentiable_positions(call.op, self._count)))
        rule = BackwardRule(call.op, self._count, tuple(bool(needs >> at & 1) for at in inputs))
        source = FunctionBuilder("saving", [*names, "result"], save=save)
        saved = []
        for name, fetch in zip(rule.names, rule.fetches, strict=True):
            if type(fetch) is int:
                saved.append(f"save(a{fetch})" if fetch in call.tensors else names[fetch])
            elif fetch is None:
                saved.append("save(result, 0)")
            elif name not in (*call.op.parameters, *call.op.extras):  # Such as a shape.
                saved.append(source.constant(fetch(self._stand_ins, ())))
            else:
                saved.append(f"{source.constant(fetch)}(({', '.join(names)},), (result,))")
        source.add(f"return [{', '.join(saved)}]")
        programs = None if call.programs is None else call.programs[rule]
        self[needs] = rule, source.build(), programs
        return self[needs]

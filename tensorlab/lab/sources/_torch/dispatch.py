"""The one kernel through which every op of PyTorch's passes, those of backward too.

It is the fallback of a spare dispatch key, just above the backends, which only the lab's threads
turn on. A `TorchDispatchMode` would see the same, but under any mode PyTorch takes other formulas
for `prod`'s gradient, `svdvals` and more, and their results differ in the last bits.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from tensorlab._base.spans import Span
from tensorlab.lab.sources._torch import costs, graph, real_gpus, reports, simulated
from tensorlab.lab.sources._torch.operators import Operator, operators, passed_over, tensors_in
from tensorlab.lab.sources._torch.state import KEY, KEY_NAME, listeners, process, thread
from tensorlab.lab.sources._torch.storages import held_by

_HAS_CUDA = torch.backends.cuda.is_built()
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_REQUEST = re.compile(r"Tried to allocate ([\d.]+) (bytes|[KMG]iB)\. GPU (\d+)")

_exclude = torch._C._dispatch_tls_set_dispatch_key_excluded
_NoTorchFunction = torch._C.DisableTorchFunction


def _intercept(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    op = operators.get(id(func)) or operators.learn(func)
    try:
        _exclude(KEY, True)
        with _NoTorchFunction():
            if thread.results:
                graph.settle()
            if op.is_view:
                return _view(op, args, kwargs)
            if process.simulating:
                result = simulated.run(op, args, kwargs)
                if result is not NotImplemented:
                    return result
            return _run(op, args, kwargs) if listeners.active else op.call(*args, **kwargs)
    finally:
        _exclude(KEY, False)


def _register() -> list[Any]:
    """Once and for good: a thread that was started inside a block may outlive it."""
    libraries = {"_": torch._C._dispatch_library("IMPL", "_", KEY_NAME)}
    libraries["_"].fallback(KEY_NAME, _intercept, False)
    for qualified in passed_over():
        namespace, _, name = qualified.partition("::")
        if namespace not in libraries:
            libraries[namespace] = torch._C._dispatch_library("IMPL", namespace, "")
        libraries[namespace].impl(name, KEY_NAME, torch.library.fallthrough_kernel, False)
    # Higher-order ops, such as `torch.cond`, have a dispatcher of their own.
    torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(KEY)
    for operator in torch._ops._higher_order_ops.values():
        operator.fallthrough(KEY)
    return list(libraries.values())


_libraries = _register()


def _view(op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    result = op.call(*args, **kwargs)
    if listeners.active:
        if op.base == "lift_fresh":
            reports.from_data(result)
        elif thread.running is None or torch.is_grad_enabled():
            reports.viewed(op, args, tensors_in((result,)))
    return result


def _run(op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run and report an op on real devices."""
    if _HAS_CUDA and not process.simulating:
        inputs = tensors_in((*args, *kwargs.values()))
        places = [kwargs.get("device"), *(each.device for each in inputs)]
        if (
            gpu := next((each for each in places if each and each.type == "cuda"), None)
        ) is not None:
            return _run_on_gpu(op, args, kwargs, inputs, gpu)
    started = perf_counter()
    result = op.call(*args, **kwargs)
    span = Span(started, perf_counter() - started)
    if op.written:
        results = [result] if op.writes_its_result else op.targets(args, kwargs)
    else:
        results = [result] if type(result) is Tensor else tensors_in((result,))
    if results:
        reports.kernel(op, "meta" if results[0].is_meta else "cpu", span, args, None, results)
    return result


def _run_on_gpu(
    op: Operator, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor], gpu: Any
) -> Any:
    label = f"cuda:{torch.cuda.current_device() if gpu.index is None else gpu.index}"
    started, mark = perf_counter(), real_gpus.timer.begin(label)
    try:
        result = op.call(*args, **kwargs)
    except RuntimeError as error:
        _explain(error, op, inputs)
        raise
    span, waited = real_gpus.timer.end(mark), Span(started, perf_counter() - started)
    results = op.targets(args, kwargs) if op.written else tensors_in((result,))
    name, waits = thread.reading or op.name, costs.waits_for_gpu(op, args, kwargs)
    source = args[op.base == "copy_"] if op.base in ("copy_", "_to_copy") else None
    if op.base == "_local_scalar_dense":
        reports.transfer(name, args[0], None, "cpu", args[0].element_size(), False, True, span)
        waits = True
    elif isinstance(source, Tensor) and source.device != result.device and not result.is_meta:
        host = next((each for each in (source, result) if each.is_cpu), None)
        waits = host is not None and not op.argument("non_blocking", args, kwargs)
        pinned, there = host is not None and host.is_pinned(), str(result.device)
        reports.transfer(name, source, result, there, result.nbytes, pinned, waits, span)
    else:
        reports.kernel(op, label, span, args, inputs, results)
    if waits:
        reports.real_sync(name, label, waited)
    return result


def _explain(error: RuntimeError, op: Operator, inputs: list[Tensor]) -> None:
    if isinstance(error, torch.OutOfMemoryError) and (asked := _REQUEST.search(str(error))):
        real_gpus.ledger.collect()
        request = f"cuda:{asked[3]}", int(float(asked[1]) * _UNITS[asked[2]])
        reports.failed(error, "out-of-memory", op.name, request=request)
    elif "same device" in str(error) and len({held_by(each).label for each in inputs}) > 1:
        reports.failed(error, "device-mismatch", op.name, inputs)

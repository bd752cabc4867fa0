"""The one dispatch mode, through which every op of PyTorch's passes, those of backward too."""

from __future__ import annotations

import re
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from tensorlab._base.spans import Span
from tensorlab.lab.sources._torch import costs, graph, real_gpus, reports, simulated
from tensorlab.lab.sources._torch.operators import COMPOSITE, Operator, operators, tensors_in
from tensorlab.lab.sources._torch.state import listeners, process, thread
from tensorlab.lab.sources._torch.storages import held_by

_DETACH = torch.ops.aten.detach.default
_HAS_CUDA = torch.backends.cuda.is_built()
_NO_KEYWORDS: dict[str, Any] = {}
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_REQUEST = re.compile(r"Tried to allocate ([\d.]+) (bytes|[KMG]iB)\. GPU (\d+)")


class Dispatch(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing is compiled under a mode, and the wrapper costs as much as we do.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is _DETACH:  # Autograd calls it while it is still building a node.
            return func._op(*args)
        kwargs = kwargs or _NO_KEYWORDS
        if types and any(kind is not Tensor for kind in types):
            return NotImplemented  # The subclass goes first, and we see the ops that it runs.
        op = operators.get(id(func))
        if op is None:
            if not isinstance(func, torch._ops.OpOverload):
                return self._run_higher_order(func, args, kwargs)
            op = operators.learn(func)
        if op.is_plumbing:
            return func(*args, **kwargs)
        if op.is_composite:
            torch._C._push_on_torch_dispatch_stack(self)
            try:
                return func._op_dk(COMPOSITE, *args, **kwargs)
            finally:
                torch._C._pop_torch_dispatch_stack(None)
        with torch._C.DisableTorchFunction():
            if thread.results:
                graph.settle()
            if op.is_view:
                return _view(op, args, kwargs)
            versions = _versions(args[0]) if op.is_foreach and op.written else None
            result = simulated.run(op, args, kwargs) if process.simulating else NotImplemented
            if result is NotImplemented:
                result = _run(op, args, kwargs) if listeners.active else op.call(*args, **kwargs)
            if versions is not None:
                _count_writes(args[0], versions)
            return result

    def _run_higher_order(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if process.simulating:
            raise NotImplementedError(f"{func.name()} cannot run while GPUs are simulated")
        return func(*args, **kwargs)


def _view(op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    result = op.call(*args, **kwargs)
    if listeners.active:
        if op.base == "lift_fresh":
            reports.from_data(result)
        elif thread.running is None or torch.is_grad_enabled():
            reports.viewed(op, args, tensors_in((result,)))
    return result


def _versions(tensors: list[Tensor]) -> list[int]:
    return [-1 if tensor.is_inference() else tensor._version for tensor in tensors]


def _count_writes(tensors: list[Tensor], before: list[int]) -> None:
    """A `foreach` kernel leaves the count to its inner ops, which under a mode do not keep it."""
    now = _versions(tensors)
    missed = [each for each, old, new in zip(tensors, before, now, strict=True) if old == new >= 0]
    torch._C._increment_version(missed)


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

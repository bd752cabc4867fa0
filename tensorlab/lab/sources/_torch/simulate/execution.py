"""Runs one operator as a GPU would: its rules of placement, its memory, its time and its waits."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from tensorlab._backends import cuda_traffic
from tensorlab._backends.waits import wait_for
from tensorlab._base.spans import Span
from tensorlab.lab.sources._common.planned import HOST_DATA_LIMIT
from tensorlab.lab.sources._torch import compat
from tensorlab.lab.sources._torch.operators import INDEXING, Operator, operators, tensors_in
from tensorlab.lab.sources._torch.simulate import (
    attention,
    costs,
    generators,
    recurrent,
    refusals,
    sync_batch_norm,
    traffic,
)
from tensorlab.lab.sources._torch.simulate.placement import (
    CPU,
    META,
    allocate,
    bytes_of,
    card_at,
    claim_scratch,
    follow_resize,
    host_view,
    pin,
    place,
)
from tensorlab.lab.sources._torch.simulate.planned import COPIES, PlannedCall, contents_of
from tensorlab.lab.sources._torch.state import listeners, process, thread
from tensorlab.lab.sources._torch.storages import StorageInfo, simulated_storage_of, storage_info
from tensorlab.lab.sources._torch.watch import reports

__tracebackhide__ = True  # Users' errors pass through here; pytest leaves these frames out.

HOST_KERNELS = attention.HOST_KERNELS | sync_batch_norm.KERNELS
_HOST_RESULTS = {"_pack_padded_sequence": (1,), "_scaled_dot_product_efficient_attention": (2, 3)}
_ABOVE_KERNELS = compat.dispatch_keys(
    "AutogradCPU", "AutogradOther", "ADInplaceOrView", "AutocastCPU", "AutocastCUDA"
)
_SCATTERS = ("scatter", "scatter_add", "index_add", "index_put")
_PICKING_NODE = re.compile(r"(Gather|Index|IndexSelect|Topk|Sort|Kthvalue|Max|Min)Backward\d")
_is_meta = attrgetter("is_meta")
_HOST_REFUSAL = re.compile(r"you tried to allocate (\d+) bytes")


def run(op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return NotImplemented for a call that is the host's own."""
    inputs = tensors_in((*args, *kwargs.values()) if kwargs else args)
    records = {id(tensor): info for tensor in inputs if (info := simulated_storage_of(tensor))}
    where = kwargs.get("device")
    gpu = None if where is None else card_at(where)
    if op.is_random:
        first = next((info.gpu for info in records.values()), None)
        generators.check_generator(op, args, kwargs, gpu if where is not None else first)
    if kwargs.get("pin_memory"):
        unpinned = {**kwargs, "pin_memory": False}
        result = run(op, args, unpinned)
        return pin(op.call(*args, **unpinned) if result is NotImplemented else result)
    if not records and gpu is None and not _too_big_for_a_plan(op, args, kwargs, inputs):
        return NotImplemented
    call = _Call(op, args, kwargs, inputs, records)
    with compat.excluding_keys(_ABOVE_KERNELS):
        return call.copy(gpu) if op.base in COPIES else call.compute(gpu)


def _too_big_for_a_plan(
    op: Operator, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor]
) -> bool:
    if process.assumer is None or kwargs.get("device") == META:
        return False
    big = costs.foreseen_bytes(op, args, kwargs) > HOST_DATA_LIMIT
    return big and not any(tensor.is_meta for tensor in inputs)


def _one_by_one(op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A `foreach` op may span devices, so long as the tensors of each position agree."""
    results: list[Tensor] = []
    for at in range(len(args[0])):
        part = [[arg[at]] if isinstance(arg, list) else arg for arg in args]
        result = run(op, part, kwargs)
        results += (op.call(*part, **kwargs) if result is NotImplemented else result) or ()
    return results or None


def _copy_one_by_one(targets: list[Tensor], sources: list[Tensor], *non_blocking: bool) -> None:
    copy = operators["aten::copy_"]
    for target, source in zip(targets, sources, strict=True):
        if run(copy, (target, source, *non_blocking), {}) is NotImplemented:
            target.copy_(source)
    compat.increment_versions(targets)


class _Call:
    def __init__(
        self,
        op: Operator,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        inputs: list[Tensor],
        records: dict[int, StorageInfo],
    ) -> None:
        self.op, self.args, self.kwargs = op, args, kwargs
        self.inputs, self.records = inputs, records
        self.is_meta = False  # The results get no values.
        self.assumption: str | None = None  # What those that they get follow from.
        self.originals: dict[int, Tensor] = {}  # By the `id` of the host view.
        self.host_views: dict[int, Tensor] = {}

    def card_of(self, tensor: Tensor) -> Any:
        info = self.records.get(id(tensor))
        return info and info.gpu

    def compute(self, gpu: Any) -> Any:
        """`gpu` is the card that a `device` argument names."""
        op, args, kwargs = self.op, self.args, self.kwargs
        places = {info.gpu for info in self.records.values()}
        cards = places - {None}
        for card in cards:
            refusals.check_in_force(card)
        if cards and kwargs.get("device") is None:
            is_mixed = len(places) > 1 or not self.records.keys() >= set(map(id, self.inputs))
            if is_mixed and op.base == "_foreach_copy_":
                return _copy_one_by_one(*args)
            if is_mixed and not refusals.may_mix(op, args, kwargs, self.inputs, self.card_of):
                if op.is_foreach and len(args[0]) > 1:
                    return _one_by_one(op, args, kwargs)
                indices = args[1] if op.base in INDEXING else ()
                raise refusals.mismatch(op.name, self.inputs, indices)
            refusals.check_kernel(op, args, self.card_of)
            follows_first = len(cards) > 1 or op.base in INDEXING
            gpu = self.card_of(self.inputs[0]) if follows_first else cards.pop()
        return self.kernel(gpu)

    # Running on the host

    def _on_host(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return list(map(self._on_host, value)) if type(value) is list else value
        key = id(value)
        if (same := self.host_views.get(key)) is None:
            info = self.records.get(key)
            same = value if info is None else host_view(value, info, self.op.resizes)
            self.host_views[key] = same
            self.originals.setdefault(id(same), value)
        return same

    def _compute(self, gpu: Any) -> Any:
        if process.assumer is not None or any(map(_is_meta, self.records.values())):
            return self._plan(gpu)
        op, where = self.op, self.kwargs.get("device")
        nbytes = costs.foreseen_bytes(op, self.args, self.kwargs)
        if nbytes and gpu is not None and nbytes > gpu.capacity - gpu.allocated:
            allocate(gpu, nbytes)  # To run out before the host tries.
        args = list(map(self._on_host, self.args))
        kwargs = {name: self._on_host(value) for name, value in self.kwargs.items()}
        if where is not None and where.type in ("cpu", "cuda"):
            kwargs["device"] = CPU
        return self._run_on_host(gpu, args, kwargs)

    def _run_on_host(self, gpu: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        op = self.op
        call = HOST_KERNELS.get(op.base, op.call)
        try:
            if op.is_random and gpu is not None and (op.base in HOST_KERNELS or _draws(op)):
                return generators.draw(op, call, args, kwargs, gpu)
            return call(*args, **kwargs)
        except RuntimeError as error:
            if gpu is not None and (refusal := _HOST_REFUSAL.search(str(error))):
                allocate(gpu, int(refusal[1]))
            raise

    def _plan(self, gpu: Any) -> Any:
        inputs = self.inputs
        call = PlannedCall(process.assumer, self.op, self.args, self.kwargs, inputs, self.records)
        result = call.run(partial(self._run_on_host, gpu))
        if self.op.base == "log_sigmoid_forward" and gpu is not None and not call.is_computed:
            # Only the CPU's kernel has a buffer.
            result = result[0], torch.empty(0, dtype=result[0].dtype, device=META)
        elif self.op.base in _SCATTERS and not call.is_computed and _fills_fresh_zeros():
            _lose_data(self.args[0], None)
            result = call.stand_ins.get(id(self.args[0]), self.args[0])
        self.is_meta, self.assumption = not call.is_computed, call.assumption
        self.host_views = call.stand_ins
        for tensor in inputs:
            self.originals[id(call.stand_ins.get(id(tensor), tensor))] = tensor
        return result

    def _placed(self, result: Any, gpu: Any) -> Any:
        if isinstance(result, Tensor):
            original = self.originals.get(id(result))
            if original is not None:
                return original
            stays_meta = result.is_meta and self.kwargs.get("device") == META
            if stays_meta or (gpu is None and not (result.is_meta or self.assumption)):
                return result
            placed = place(result, gpu)
            if self.assumption and not result.is_meta:
                _lose_data(placed, self.assumption)
            return placed
        if isinstance(result, list | tuple):
            on_host = _HOST_RESULTS.get(self.op.base, ())
            return type(result)(
                [
                    self._placed(each, None if at in on_host else gpu)
                    for at, each in enumerate(result)
                ]
            )
        return result

    def _finish_writes(self) -> list[Tensor]:
        written = self.op.targets(self.args, self.kwargs)
        for tensor in written:
            info = self.records.get(id(tensor))
            if self.is_meta or self.assumption:
                _lose_data(tensor, self.assumption if info else None)
            if info and self.op.resizes:
                follow_resize(tensor, info, self.host_views[id(tensor)])
        if (
            self.op.is_foreach
        ):  # These leave the count to their inner ops, which saw only host views.
            compat.increment_versions(written)
        return written

    def kernel(self, gpu: Any) -> Any:
        op, args = self.op, self.args
        if op.base == "_local_scalar_dense":
            return self._read(gpu)
        result = self._placed(self._compute(gpu), gpu)
        written = self._finish_writes() if op.written else []
        if self.is_meta:
            for tensor in op.undeclared_targets(args):
                if self.card_of(tensor):
                    _lose_data(tensor, None)
        results = written or tensors_in((result,))
        span, is_part = None, False
        if op.base in INDEXING:
            self._move_indices(gpu)
        if gpu is not None and not op.is_empty and (results or self.inputs):
            node = compat.running_node()
            if not (is_part := recurrent.covers(gpu, node)):
                work = costs.work_of(op, args, self.kwargs, self.inputs, results, node is not None)
                span = gpu.end(None, work, True)
        if listeners.active:
            label = "cpu" if gpu is None else gpu.label
            reports.kernel(op, label, span, args, results, launched=not is_part)
        if span is not None and gpu.launched:
            claim_scratch(gpu, op.base, args, results, work)
        if gpu is not None:
            traffic.exchange_numbers(op, args, self.kwargs, gpu, self.card_of)
        return result

    # Copies

    def _move_indices(self, gpu: Any) -> None:
        for index in self.args[1]:
            if index is not None and (card := self.card_of(index)) is not gpu:
                # The host turns its own mask into positions, and sends them without waiting.
                is_host_mask = card is None and traffic.is_mask(index)
                nbytes = (index.nonzero() if is_host_mask else index).nbytes
                _transfer("index", index, None, card, gpu, nbytes, is_host_mask)

    def _read(self, gpu: Any) -> Any:
        (tensor,) = self.args
        info = self.records[id(tensor)]
        if info.is_meta:
            value = read_placeholder(tensor, "number").item()
            value = bool(value) if tensor.dtype is torch.bool else value
        else:
            value = self.op.call(host_view(tensor, info))
        if gpu is not None:
            name = thread.asked or "item"
            _transfer(name, tensor, None, gpu, None, tensor.element_size(), False)
        return value

    def copy(self, gpu: Any) -> Any:
        op, args = self.op, self.args
        source = args[op.base == "copy_"]
        here = self.card_of(source)
        if op.base == "copy_":
            gpu = self.card_of(args[0])
        elif self.kwargs.get("device") is None:
            gpu = here
        if gpu is not None:
            refusals.check_in_force(gpu)
        if here is not None and here.retired and gpu is not None:
            refusals.check_in_force(here)
        if source.is_meta and self.kwargs.get("device") != META:
            raise NotImplementedError("Cannot copy out of meta tensor; no data!")
        if gpu is here or self.kwargs.get("device") == META or args[0].is_meta:
            return self.kernel(gpu)
        non_blocking = bool(op.argument("non_blocking", args, self.kwargs))
        target = self._placed(self._compute(gpu), gpu)
        if op.written:
            self._finish_writes()
        elif gpu is None and non_blocking:
            storage_info(target).pinned = True
        if not (here and here.retired):
            name = "copy_" if op.written else thread.asked or "to"
            sizes = source.element_size(), target.element_size()
            width = cuda_traffic.element_bytes(*sizes, here is None, gpu is None, non_blocking)
            _transfer(name, source, target, here, gpu, target.numel() * width, non_blocking)
        return target


def _fills_fresh_zeros() -> bool:
    """These gradients scatter in place, except under a dispatch mode such as a plan's."""
    node = compat.running_node()
    return (
        node is not None and not torch.is_grad_enabled() and bool(_PICKING_NODE.match(node.name()))
    )


def _draws(op: Operator) -> bool:
    return not op.base.startswith("_scaled_dot_product_flash")  # It takes no dropout.


def _lose_data(tensor: Tensor, assumption: str | None) -> None:
    """It was written from a tensor that has no values, or only assumed ones."""
    info = storage_info(tensor)
    info.is_meta, info.assumption = True, assumption
    if info.host is None:
        info.host = torch.empty(0)


def read_placeholder(tensor: Tensor, how: str) -> Any:
    if process.assumer is None:
        raise RuntimeError("This tensor was made under a plan, so it has a shape but no data")
    return process.assumer.read(contents_of(tensor), how)


def _transfer(
    name: str,
    source: Tensor,
    target: Tensor | None,
    here: Any,
    there: Any,
    nbytes: int,
    non_blocking: bool,
) -> None:
    if not nbytes:
        return
    data = bytes_of(nbytes)
    pinned = storage_info(source).pinned or (target is not None and storage_info(target).pinned)
    span: Span | None
    if here is None:
        span = there.upload(data, data, pinned, True)
    elif there is None:
        span = here.download(data, data, pinned, True)
    else:
        span = there.copy_from(here, data, data, True)
    blocks = not non_blocking and not (here and there)
    if listeners.active:
        label = there.label if there else "cpu"
        reports.transfer(name, source, target, label, nbytes, pinned, blocks, span)
    if blocks:
        wait_for(here or there, name)

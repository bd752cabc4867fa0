"""What is noted on PyTorch's storages and tensors. None of it is pickled, or keeps them alive."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

import torch

from tensorlab._base.events import Shape
from tensorlab.lab.sources._common.history import StorageHistory, TensorHistory, WeakTable, next_id
from tensorlab.lab.sources._torch import compat
from tensorlab.lab.sources._torch.keys import untracked
from tensorlab.lab.sources._torch.real_gpu import memory

storage_of = compat.TensorBase.untyped_storage
device_of = vars(compat.TensorBase)["device"].__get__  # These two give the internal device.
true_device = vars(compat.StorageBase)["device"].__get__
tensor_histories = WeakTable()
_without_storage = WeakTable()  # The records of sparse tensors and the like.
_label = cache(str)
_sparse_parts = untracked(compat.sparse_parts)


class StorageInfo:
    """One storage's place and past. It lies in the storage's `__dict__`, and dies with it."""

    __slots__ = (
        "__weakref__",
        "allocation",
        "assumption",
        "exposed",
        "gpu",
        "history",
        "host",
        "is_meta",
        "label",
        "layout",
        "pinned",
    )

    def __init__(self, history: StorageHistory) -> None:
        self.history, self.label = history, history.device
        self.gpu: Any = None  # The simulated card.
        self.allocation: Any = None  # What keeps its block on that card, or on a real one.
        self.host: Any = None  # A CPU tensor that owns the memory of a simulated or meta storage.
        self.layout: Any = None  # Of `host`, if it can stand for a tensor that has the same.
        self.is_meta = self.pinned = False
        self.assumption: str | None = None  # With `is_meta`: why `host` holds made-up values.
        self.exposed = False  # NumPy can write to it.

    @property
    def on_gpu(self) -> bool:
        return self.label.startswith("cuda")


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is dense, and kernels work on it as it is."""
    return not is_wrapper(tensor) and tensor.layout is torch.strided and not tensor.is_nested


def is_wrapper(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def parts_of(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensors with its memory: a `DTensor`'s shard, a sparse one's arrays, or else itself."""
    if is_wrapper(tensor):
        inner = compat.inner_tensors(tensor)
        return [part for each in inner for part in parts_of(each)] or [tensor]
    if tensor.layout is torch.strided or compat.is_transformed(tensor):
        return [tensor]
    return _sparse_parts(tensor) or [tensor]


def storage_info(tensor: torch.Tensor) -> StorageInfo:
    """A tensor of several parts goes by the first. One with no storage has a record of its own."""
    try:
        fields = storage_of(tensor).__dict__
        info = fields.get("_tensorlab")
        if type(info) is StorageInfo:
            return info
        if info is not None and type(tensor) is torch.Tensor and tensor.is_cpu:  # The usual case.
            info = fields["_tensorlab"] = StorageInfo(StorageHistory("cpu", *info))
            return info
    except RuntimeError:
        pass
    part = parts_of(tensor)[0]
    try:
        info = _info_in(storage_of(part))
    except RuntimeError:
        return _without_storage.get(tensor) or _without_storage.put(
            tensor, StorageInfo(StorageHistory(str(tensor.device), next_id()))
        )
    if info.on_gpu:
        track_storages([tensor])
    return info


def _info_in(storage: torch.UntypedStorage) -> StorageInfo:
    fields = storage.__dict__
    info = fields.get("_tensorlab")
    if (
        type(info) is not StorageInfo
    ):  # Until it is asked for, it is only a tuple of id, op and site.
        history = StorageHistory(_label(true_device(storage)), *info or (next_id(),))
        info = fields["_tensorlab"] = StorageInfo(history)
    return info


def track_storages(tensors: Iterable[torch.Tensor], cards: Iterable[int] = ()) -> None:
    """Track those of their storages on real GPUs that are new or have changed size.

    The counters are read of each card that has one, and of `cards`.
    """
    new: dict[int, dict[StorageInfo, int]] = {index: {} for index in cards}
    with memory.ledger.lock:
        for part in (part for tensor in tensors for part in parts_of(tensor)):
            if device_of(part).type == "cuda" and (storage := _allocated_storage(part)) is not None:
                info = _info_in(storage)
                if nbytes := _untracked_size(info, storage):
                    new.setdefault(true_device(storage).index, {})[info] = nbytes
        for index, storages in new.items():
            memory.gpus[index].update(list(storages.items()))


def track_resized(storage: torch.UntypedStorage) -> None:
    info = _info_in(storage)
    with memory.ledger.lock:
        nbytes = _untracked_size(info, storage)
        memory.gpus[true_device(storage).index].update([(info, nbytes)] if nbytes else [])


def _allocated_storage(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """None unless PyTorch's allocator gave its memory. Another library's cannot be resized."""
    try:
        storage = storage_of(tensor)
        has_memory = not is_wrapper(tensor) or storage.data_ptr()
    except RuntimeError:
        return None
    return storage if has_memory and storage.resizable() else None


def _untracked_size(info: StorageInfo, storage: torch.UntypedStorage) -> int:
    """0 if there is nothing new. A block of another size is released."""
    nbytes = storage.nbytes()
    if info.allocation is not None and info.allocation.nbytes == nbytes:
        return 0
    info.allocation = None
    return nbytes


def simulated_storage_of(tensor: torch.Tensor) -> StorageInfo | None:
    """The record of a tensor that is on a simulated GPU or has no data."""
    try:
        info = storage_of(tensor).__dict__.get("_tensorlab")
    except RuntimeError:
        return None
    # `simulated_storage`, written out: this runs for each operand of each op.
    return info if type(info) is StorageInfo and info.host is not None else None


def simulated_part_of(tensor: torch.Tensor) -> StorageInfo | None:
    """The same, but a wrapper such as `DTensor` goes by its first part."""
    info = simulated_storage_of(tensor)
    return info or (simulated_storage_of(parts_of(tensor)[0]) if is_wrapper(tensor) else None)


def simulated_storage(storage: torch.UntypedStorage) -> StorageInfo | None:
    info = storage.__dict__.get("_tensorlab")
    return info if type(info) is StorageInfo and info.host is not None else None


def storage_bytes(tensor: torch.Tensor) -> int:
    try:
        if type(tensor) is torch.Tensor and tensor.layout is torch.strided:
            return storage_of(tensor).nbytes()
        return sum(storage_of(part).nbytes() for part in parts_of(tensor))
    except RuntimeError:
        return 0


def shape_of(tensor: torch.Tensor) -> Shape:
    """A nested tensor has none, and a lazy parameter refuses `shape`."""
    return () if tensor.is_nested else tuple(tensor.size())


def tensor_history(tensor: torch.Tensor) -> TensorHistory:
    return tensor_histories.get(tensor) or tensor_histories.put(tensor, TensorHistory())

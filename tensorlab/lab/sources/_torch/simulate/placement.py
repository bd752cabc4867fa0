"""How a tensor comes to be on a simulated GPU.

It is a plain `torch.Tensor` whose storage borrows host memory and says that it is on `cpu:64`,
`cpu:65` and so on. So C++ keeps the GPUs apart by itself, in views, in `.data =` and in autograd,
while Python is told `cuda:0` and `cuda:1`. Kernels run on CPU tensors over the same memory.
"""

from __future__ import annotations

import mmap
import re
import sys
from functools import cache
from typing import Any

import numpy as np
import torch

from tensorlab._backends import registry
from tensorlab._backends.costs import Work
from tensorlab._backends.ledger import Entry, ledger
from tensorlab._backends.meta_array import MetaArray
from tensorlab._base import device_errors
from tensorlab._base.errors import OutOfMemoryError
from tensorlab.lab.sources._common.gpus import history_in
from tensorlab.lab.sources._common.history import StorageHistory, next_id
from tensorlab.lab.sources._torch import compat
from tensorlab.lab.sources._torch.state import process
from tensorlab.lab.sources._torch.storages import StorageInfo, storage_info, storage_of

FIRST_INDEX = 64
CPU, META = torch.device("cpu"), torch.device("meta")
_INTERNAL = [torch.device("cpu", index) for index in range(FIRST_INDEX, 128)]
_PUBLIC = {each: torch.device("cuda", index) for index, each in enumerate(_INTERNAL)}
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0
_BYTE = np.dtype(np.uint8)


def internal_device(where: Any) -> Any:
    """A device argument as C++ is to see it."""
    if type(where) is int:
        return _INTERNAL[registry.gpu_at(where).device.index or 0]
    if isinstance(where, str) and where.startswith("cuda"):
        where = torch.device(where)
    if isinstance(where, torch.device) and where.type == "cuda":
        return _INTERNAL[registry.gpu_at(where.index).device.index or 0]
    return where


def public_device(where: torch.device) -> torch.device:
    return _PUBLIC.get(where, where)


def card_at(where: torch.device) -> Any:
    """The simulated card behind a device, or None. Hooks and TorchScript give it as "cuda"."""
    where = public_device(where)
    return registry.gpu_at(where.index) if where.type == "cuda" else None


def rename_devices_in(error: BaseException) -> None:
    """Put the GPUs' own names into a message from C++."""

    def name(match: re.Match[str]) -> str:
        index = int(match[1]) - FIRST_INDEX
        return f"cuda:{index}" if index >= 0 else match[0]

    if error.args and isinstance(error.args[0], str):
        error.args = (re.sub(r"\bcpu:(\d+)", name, error.args[0]), *error.args[1:])


def bytes_of(nbytes: int) -> MetaArray:
    """What a card is shown of a copy or of a storage."""
    return MetaArray(_BYTE, (nbytes,), (1,))


class Allocation:
    """Holds a block on a simulated card for as long as it lives."""

    __slots__ = ("__weakref__", "entry", "layout")
    entry: Entry
    layout: tuple[Any, Any]  # The shape and dtype that it was made for.


def allocate(
    gpu: Any, nbytes: int, layout: tuple[Any, Any] = ((), ""), history: Any = None
) -> Allocation:
    """Claim memory on a card, until what this returns has died."""
    if process.forked_after_use:
        raise RuntimeError(
            "Cannot re-initialize CUDA in forked subprocess. Keep a data loader's workers on the"
            " CPU, and move each batch in the main process."
        )
    process.used_gpus = True
    allocation = Allocation()
    allocation.layout = layout
    try:
        allocation.entry = ledger.enter(allocation, gpu, nbytes, history)
    except OutOfMemoryError as error:
        raise torch.OutOfMemoryError(*error.args) from None
    return allocation


def claim_scratch(gpu: Any, op: str, args: Any, results: Any, work: Work) -> None:
    """For a card under a plan."""
    try:
        gpu.launched(op, args, results, work)
    except OutOfMemoryError as error:
        raise torch.OutOfMemoryError(*error.args) from None


def place(result: torch.Tensor, gpu: Any) -> torch.Tensor:
    """Put a fresh CPU or meta tensor on a card; with no card, a meta tensor on the host."""
    if result.layout is not torch.strided or result.is_nested or result.is_quantized:
        raise NotImplementedError(
            "Sparse, nested and quantized tensors cannot be simulated; keep this one on the CPU"
        )
    if compat.is_zero_tensor(result):  # Autograd's shorthand for zeros has no memory to borrow.
        result = torch.zeros(result.shape, dtype=result.dtype, device=result.device)
    memory = storage_of(result)
    nbytes = memory.nbytes()
    dtype, offset = result.dtype, result.storage_offset()
    size, stride = result.size(), result.stride()
    if gpu is None:
        info, where = StorageInfo(StorageHistory("cpu", next_id())), CPU
    else:
        allocation = allocate(gpu, nbytes, (size, dtype))
        info, where = StorageInfo(history_in(allocation.entry)), _INTERNAL[gpu.device.index]
        info.gpu, info.allocation = gpu, allocation
    if result.is_meta:
        info.is_meta, info.host = True, _untouched(nbytes)
        memory = storage_of(info.host)
    else:
        has_flags = result.is_conj() or result.is_neg()
        info.host, info.layout = result, None if has_flags else (dtype, offset, size, stride)
    storage = compat.storage_at_address(memory.data_ptr(), where, nbytes)
    storage.__dict__["_tensorlab"] = info
    placed = _blank(where, dtype, torch.is_inference_mode_enabled()).view(0)
    placed.set_(storage, offset, size, stride)
    return placed if info.layout else _with_flags_of(result, placed)


def pin(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_cpu:
        name = compat.TensorBase.type(tensor).replace("torch.", "torch.cuda.")
        raise RuntimeError(device_errors.cannot_pin(name))
    storage_info(tensor).pinned = True
    return tensor


def host_view(tensor: torch.Tensor, info: StorageInfo, may_resize: bool = False) -> torch.Tensor:
    """A CPU tensor over the same memory."""
    dtype, offset = tensor.dtype, tensor.storage_offset()
    size, stride = tensor.size(), tensor.stride()
    has_flags = tensor.is_conj() or tensor.is_neg()
    if (dtype, offset, size, stride) == info.layout and not (may_resize or has_flags):
        return info.host
    if info.layout and dtype is info.layout[0]:
        same = info.host.as_strided(size, stride, offset)
    else:
        same = torch.empty(0, dtype=dtype, device=CPU)
        same.set_(storage_of(info.host), offset, size, stride)
    return _with_flags_of(tensor, same) if has_flags else same


def meta_like(tensor: torch.Tensor) -> torch.Tensor:
    """A meta tensor with the same layout."""
    return torch.empty_strided(tensor.size(), tensor.stride(), dtype=tensor.dtype, device=META)


def follow_resize(tensor: torch.Tensor, info: StorageInfo, used: torch.Tensor) -> None:
    """Give a tensor the shape, and if need be the larger memory, that a kernel gave `used`."""
    storage, nbytes = storage_of(tensor), storage_of(used).nbytes()
    if nbytes > storage.nbytes():
        _repoint(storage, info, _untouched(nbytes) if info.is_meta else info.host)
    if (tensor.size(), tensor.stride()) != (used.size(), used.stride()):
        tensor.set_(storage, tensor.storage_offset(), used.size(), used.stride())


def resize_storage(storage: torch.UntypedStorage, info: StorageInfo, nbytes: int) -> None:
    if info.is_meta:
        _repoint(storage, info, _untouched(nbytes))
    else:
        storage_of(info.host).resize_(nbytes)
        _repoint(storage, info, info.host)


def _repoint(storage: torch.UntypedStorage, info: StorageInfo, host: torch.Tensor) -> None:
    """In place, for the sake of other views."""
    memory = storage_of(host)
    is_refilled = not (storage.nbytes() and memory.nbytes())  # As FSDP's are at every step.
    compat.repoint_storage(storage, memory.data_ptr(), memory.nbytes())
    info.host, info.assumption = host, None
    if info.gpu is not None and is_refilled:
        info.allocation = None
        info.allocation = allocate(info.gpu, memory.nbytes(), history=info.history)
    elif info.gpu is not None:
        info.allocation = allocate(info.gpu, memory.nbytes())
        info.history = history_in(info.allocation.entry)


def _with_flags_of(model: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    if model.is_conj():
        compat.set_conjugate_bit(tensor, True)
    if model.is_neg():
        compat.set_negative_bit(tensor, True)
    return tensor


def _untouched(nbytes: int) -> torch.Tensor:
    """Addresses that cost nothing until written: C++ that reads past the dispatcher stays safe."""
    if nbytes <= mmap.PAGESIZE or sys.platform == "win32":
        return torch.empty(nbytes, dtype=torch.uint8, device=CPU)
    pages = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANON | _MAP_NORESERVE)
    return torch.frombuffer(pages, dtype=torch.uint8)


class _Anywhere(torch.Tensor):
    """Only a wrapper subclass can be made on a CPU with an index."""

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        return NotImplemented


@cache
def _blank(where: torch.device, dtype: torch.dtype, inference: bool) -> torch.Tensor:
    """An empty plain tensor on a device. It is an inference tensor if made in that mode."""
    blank = torch.empty(0, dtype=dtype, device=CPU)
    with compat.no_torch_dispatch():
        wrapper = compat.make_wrapper_subclass(_Anywhere, (0,), dtype=dtype, device=where)
        vars(compat.TensorBase)["data"].__set__(blank, wrapper)
    return blank

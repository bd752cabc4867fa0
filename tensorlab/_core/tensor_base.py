"""The fields of a tensor, and the few ways to make one."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorlab._backends.array_module import Array
from tensorlab._backends.interface import Backend
from tensorlab._backends.ledger import ledger
from tensorlab._backends.meta_array import MetaArray
from tensorlab._base.dtypes import dtype
from tensorlab._base.shapes import Order, Shape, dense_strides, is_dense, memory_order
from tensorlab._core.storage import Storage, VersionCounter

if TYPE_CHECKING:
    from tensorlab._core.graph import Edge, Leaf
    from tensorlab._core.tensor_key import TensorKey
    from tensorlab._core.views import ViewInfo
    from tensorlab._tensor import Tensor


class TensorBase:
    """What the dispatcher knows of a tensor. Ops test `isinstance(x, TensorBase)`."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_counter",
        "_data",
        "_dtype",
        "_edge",
        "_storage",
        "_tensor_key",
        "_tracked",
    )

    _data: Array  # Holds the shape and strides too; `_data.shape` is the quick way to the shape.
    _dtype: dtype
    _storage: Storage
    _counter: VersionCounter  # The storage, except behind `.data`.
    _tensor_key: TensorKey | None  # Read it with `key_of`. Reset it when `_data` changes.
    _edge: Edge | None  # Where its gradient goes, unless it is a leaf. Read it with `edge_of`.
    _tracked: bool  # False promises that it needs no gradient.

    # Most tensors never set these, and so never pay for them.
    _offset: int = 0
    _view: ViewInfo | None = None
    _leaf: Leaf | None = None
    _grad: Tensor | None = None
    _stands_for: Any = None  # Weakly: the tensor that was this base until it changed shape.
    # An attribute that is not declared here is the user's, and gets saved.
    _observer_tag: Any = None

    if TYPE_CHECKING:
        # The methods are bound in a later layer.
        def __getattr__(self, name: str) -> Any: ...


class Geometry(NamedTuple):
    """Where a tensor's elements lie in its storage, counted in elements of its dtype."""

    shape: Shape
    strides: Shape
    offset: int
    dtype: dtype


ByteGeometry = tuple[Shape, Shape, int, dtype]  # Its strides count bytes, as an array's do.


class Constructor:
    """The class of every op's result, which a later layer defines."""

    tensor_class: Any = TensorBase


constructor = Constructor()
_blank = object.__new__


def wrap(data: Array, element: dtype, storage: Storage) -> Tensor:
    """A tensor with no history over `data`, which starts at the storage's first element."""
    tensor = _blank(constructor.tensor_class)
    tensor._data = data
    tensor._dtype = element
    tensor._storage = tensor._counter = storage
    tensor._edge = tensor._tensor_key = None
    tensor._tracked = False
    return tensor


def adopt(data: Array, element: dtype, backend: Backend) -> Tensor:
    """A tensor that owns a dense array, entered in the ledger if it is on a GPU."""
    storage = Storage(data, backend)
    if backend.is_gpu:
        storage.entry = ledger.enter(storage, backend, data.nbytes)  # type: ignore[arg-type]
    return wrap(data, element, storage)


def meta_tensor(backend: Backend, shape: Shape, element: dtype, order: Order = None) -> Tensor:
    """A tensor that has its GPU memory claimed, and no data, or none yet."""
    strides = _dense_strides(shape, order, element.itemsize)
    return adopt(MetaArray(element._numpy, shape, strides), element, backend)


def give_data(tensor: Tensor, owner: Array) -> None:
    """Fill a meta tensor with a dense array whose axes are in the tensor's memory order."""
    layout, storage = tensor._data, tensor._storage
    storage.owner = owner
    if owner.shape != layout.shape or owner.strides != layout.strides:
        owner = storage.backend.view(owner, layout.dtype, layout.shape, layout.strides, 0)
    tensor._data, tensor._tensor_key = owner, None


def set_data(tensor: Tensor, data: Array) -> None:
    """Lay a tensor out another way in its storage."""
    tensor._tensor_key = None
    tensor._data = data


def allocate(backend: Backend, shape: Shape, element: dtype, order: Order = None) -> Tensor:
    """A tensor whose values are not set. No kernel runs."""
    tensor = meta_tensor(backend, shape, element, order)
    if tensor._data.nbytes <= backend.data_limit:
        try:
            give_data(tensor, backend.empty((math.prod(shape),), element._numpy))
        except MemoryError:
            raise out_of_host_memory(tensor._data.nbytes) from None
    return tensor


def out_of_host_memory(nbytes: int) -> RuntimeError:
    return RuntimeError(f"the host can't allocate memory: you tried to allocate {nbytes} bytes")


def alias(tensor: Tensor) -> Tensor:
    """The same memory and version counter, with no history."""
    twin = _blank(constructor.tensor_class)
    twin._data = tensor._data
    twin._dtype = tensor._dtype
    twin._storage = tensor._storage
    twin._counter = tensor._counter
    twin._tensor_key = tensor._tensor_key
    twin._edge = None
    twin._tracked = False
    if tensor._offset:
        twin._offset = tensor._offset
    return twin


def in_bytes(geometry: Geometry) -> ByteGeometry:
    shape, strides, offset, element = geometry
    unit = element.itemsize
    return shape, tuple(map(unit.__mul__, strides)), offset, element


def alias_at(tensor: Tensor, geometry: ByteGeometry) -> Tensor:
    """`alias`, laid out another way. The geometry must fit in the storage."""
    shape, byte_strides, offset, element = geometry
    storage = tensor._storage
    if type(storage.owner) is MetaArray:
        data = MetaArray(element._numpy, shape, byte_strides)
    else:
        data = storage.backend.view(
            storage.owner, element._numpy, shape, byte_strides, offset * element.itemsize
        )
    twin = _blank(constructor.tensor_class)
    twin._data = data
    twin._dtype = element
    twin._storage = storage
    twin._counter = tensor._counter
    twin._edge = twin._tensor_key = None
    twin._tracked = False
    if offset:
        twin._offset = offset
    return twin


def alias_as(tensor: Tensor, geometry: Geometry) -> Tensor:
    """`alias_at`, with the strides counted in elements."""
    return alias_at(tensor, in_bytes(geometry))


def take_memory(tensor: Tensor, donor: Tensor) -> None:
    """Point a tensor at another's elements. Its history and version counter stay its own."""
    if tensor._counter is tensor._storage is not donor._storage:  # It would keep the old memory.
        tensor._counter = VersionCounter(tensor._counter.version)
    tensor._data, tensor._dtype, tensor._tensor_key = donor._data, donor._dtype, None
    tensor._storage, tensor._offset = donor._storage, donor._offset


@lru_cache(maxsize=4096)
def in_elements(byte_strides: Shape, unit: int) -> Shape:
    return tuple([stride // unit for stride in byte_strides])


# A model asks about the same few layouts at every step.
_memory_order, _is_dense = lru_cache(4096)(memory_order), lru_cache(4096)(is_dense)
_dense_strides = lru_cache(4096)(dense_strides)


def strides_of(tensor: TensorBase) -> Shape:
    return in_elements(tensor._data.strides, tensor._dtype.itemsize)


def geometry_of(tensor: TensorBase) -> Geometry:
    return Geometry(tensor._data.shape, strides_of(tensor), tensor._offset, tensor._dtype)


def order_of(tensor: TensorBase) -> Order:
    """The order that a result keeps when it preserves this tensor's layout."""
    data = tensor._data
    return None if data.ndim < 2 else _memory_order(data.shape, data.strides)


def has_order(tensor: TensorBase, order: Order = None) -> bool:
    """Whether the tensor is dense in this order; with None, whether it is contiguous."""
    data = tensor._data
    return _is_dense(data.shape, data.strides, order, data.itemsize)

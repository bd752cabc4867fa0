"""Sends batches between processes. Where it can, large arrays skip the pipe."""

from __future__ import annotations

import io
import os
import pickle
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from tensorlab._tensor import Tensor

_LARGE = 1 << 16  # Bytes. Below this, a pipe is quicker than making a file in memory.


class Parcel(NamedTuple):
    pickled: bytes
    sizes: list[int]  # Of the arrays that were left out of the pickle.
    file: int | None  # Holds those arrays, end to end. It has no name, so it cannot be left behind.


class _HostOnlyPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor) and value.is_cuda:
            raise RuntimeError(
                "Cannot re-initialize CUDA in forked subprocess: a worker made a GPU tensor. "
                "Move each batch after loading it, or use num_workers=0."
            )
        return NotImplemented


def pack(value: Any, forked: bool) -> Parcel:
    """Copy a value, so that the worker may go on to reuse its arrays."""
    large: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE or not hasattr(os, "memfd_create"):
            return True
        large.append(buffer.raw())
        return False

    pickled, kind = io.BytesIO(), _HostOnlyPickler if forked else pickle.Pickler
    kind(pickled, protocol=5, buffer_callback=stays_inside).dump(value)
    descriptor = None
    if large:
        descriptor = os.memfd_create("batch")
        with open(descriptor, "wb", closefd=False) as file:
            file.writelines(large)
    return Parcel(pickled.getvalue(), [each.nbytes for each in large], descriptor)


def send(connection: Connection, label: Any, parcel: Parcel) -> None:
    connection.send((label, parcel.pickled, parcel.sizes))
    if parcel.file is not None:
        reduction.send_handle(connection, parcel.file, None)
        os.close(parcel.file)


def receive(connection: Connection) -> tuple[Any, bytes, list[np.ndarray]]:
    """The label, and the pickle with its buffers."""
    label, pickled, sizes = connection.recv()
    buffers = [np.empty(size, np.uint8) for size in sizes]
    if buffers:
        with open(reduction.recv_handle(connection), "rb") as file:
            file.seek(0)
            for buffer in buffers:
                file.readinto(buffer.data)
    return label, pickled, buffers

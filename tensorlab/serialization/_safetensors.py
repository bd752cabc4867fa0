"""Dictionaries of tensors in the safetensors format."""

from __future__ import annotations

from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy

from tensorlab._backends.cpu import HOST
from tensorlab._base import dtypes
from tensorlab._core.tensor_base import adopt
from tensorlab._ops.placement.exporting import host_array
from tensorlab._tensor import Tensor
from tensorlab.serialization._archives import Place

_CODES = {
    "BOOL": dtypes.bool_,
    "BF16": dtypes.bfloat16,
    "C64": dtypes.complex64,
    **{f"F{bits}": dtypes.BY_NAME[f"float{bits}"] for bits in (16, 32, 64)},
    **{f"I{bits}": dtypes.BY_NAME[f"int{bits}"] for bits in (8, 16, 32, 64)},
    **{f"U{bits}": dtypes.BY_NAME[f"uint{bits}"] for bits in (8, 16, 32, 64)},
}


def write_safetensors(obj: Any, file: IO[bytes]) -> None:
    if not isinstance(obj, Mapping) or not all(
        isinstance(name, str) and isinstance(tensor, Tensor) and tensor.dtype in _CODES.values()
        for name, tensor in obj.items()
    ):
        raise TypeError(
            "a .safetensors file holds one dictionary of names to tensors, and no complex128; "
            "save anything else under another suffix, such as .pt"
        )
    arrays = {name: np.asarray(host_array(t, "save"), order="C") for name, t in obj.items()}
    file.write(safetensors.numpy.save(arrays, {"format": "pt"}))


def read_safetensors(file: IO[bytes], place: Place) -> dict[str, Tensor]:
    tensors = {}
    for name, entry in sorted(safetensors.deserialize(file.read()), key=lambda pair: pair[0]):
        if entry["dtype"] not in _CODES:
            raise ValueError(f"{name} has the dtype {entry['dtype']}, which tensorlab lacks")
        element = _CODES[entry["dtype"]]
        values = np.require(np.frombuffer(entry["data"], element._numpy), requirements=("W", "A"))
        tensors[name] = place(adopt(values.reshape(entry["shape"]), element, HOST), "cpu")
    return tensors

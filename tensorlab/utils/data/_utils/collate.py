"""Turning items into tensors, through any nest of dicts, lists and tuples."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

from tensorlab._base.dtypes import float64
from tensorlab._ops.placement import as_tensor, tensor
from tensorlab._ops.shape import stack
from tensorlab._tensor import Tensor


def _rebuilt(model: Any, parts: Any) -> Any:
    """A container of `model`'s type with these parts; a plain tuple becomes a list."""
    if isinstance(model, tuple):
        return type(model)(*parts) if hasattr(model, "_fields") else parts
    try:
        if not isinstance(model, (MutableMapping, MutableSequence)):
            return type(model)(parts)
        twin = copy.copy(model)  # Keeps a subclass's attributes.
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            twin[key] = part
        return twin
    except TypeError:
        return parts


def _map_leaves(function: Callable[[Any], Any], data: Any) -> Any:
    if isinstance(data, Mapping):
        return _rebuilt(data, {key: function(part) for key, part in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        return _rebuilt(data, [function(part) for part in data])
    return data


def _is_numeric_array(data: Any) -> bool:
    return isinstance(data, (np.ndarray, np.generic)) and data.dtype.kind not in "SUO"


def default_convert(data: Any) -> Any:
    """Make tensors of the NumPy arrays and numbers in one item."""
    return as_tensor(data) if _is_numeric_array(data) else _map_leaves(default_convert, data)


def pinned(data: Any) -> Any:
    if hasattr(data, "pin_memory"):
        return data.pin_memory()
    return _map_leaves(pinned, data)


def default_collate(batch: Sequence[Any]) -> Any:
    """Turn a list of items into one item of the same structure, with a batch dimension first."""
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(list(batch))
    if isinstance(first, (str, bytes)):
        return batch
    if _is_numeric_array(first):
        layout = type(first), first.shape, first.dtype
        if all(type(it) is layout[0] and (it.shape, it.dtype) == layout[1:] for it in batch):
            return as_tensor(np.array(batch, order="C"))
        return stack([as_tensor(each) for each in batch])
    if isinstance(first, (int, float)):
        return tensor(batch, dtype=float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _rebuilt(first, {key: default_collate([it[key] for it in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := {len(each) for each in batch}) > 1:
            raise RuntimeError(
                f"each element in list of batch should be of equal size, but they have sizes "
                f"{sorted(lengths)}. Pad them, in a collate_fn of your own."
            )
        return _rebuilt(first, [default_collate(part) for part in zip(*batch, strict=True)])
    found = f"an array of {first.dtype}" if isinstance(first, np.ndarray) else type(first).__name__
    raise TypeError(
        "default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists; "
        f"found {found}. Convert it in the dataset, or give the loader a collate_fn."
    )

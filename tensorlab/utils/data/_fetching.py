"""Making batches from a dataset, in whichever process that is done."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tensorlab._ops.placement import tensor
from tensorlab._tensor import Tensor
from tensorlab.utils.data._utils.collate import default_collate
from tensorlab.utils.data.dataset import IterableDataset, Subset, TensorDataset, items_at
from tensorlab.utils.data.sampler import batches_of


class Recipe(NamedTuple):
    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool


class Ended:
    """Comes in place of a batch when a stream has no more."""


def start_epoch(recipe: Recipe) -> Callable[[Any], Any]:
    """A function from what the sampler gives to a batch, or `Ended`."""
    dataset, collate, batched, batch_size, drop_last = recipe
    if isinstance(dataset, IterableDataset):
        items: Iterator[Any] = iter(dataset)
        groups = batches_of(items, batch_size, drop_last) if batch_size else items
        return lambda _: Ended if (group := next(groups, Ended)) is Ended else collate(group)
    if not batched:
        return lambda index: collate(dataset[index])

    def fetch(indices: Any) -> Any:
        rows = _whole_rows(dataset, indices) if collate is default_collate else None
        return rows or collate(items_at(dataset, indices))

    return fetch


def _whole_rows(dataset: Any, indices: Any) -> list[Tensor] | None:
    """A batch of plain host tensors by one gather each, in place of a view per row and a stack."""
    while type(dataset) is Subset:
        dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
    if type(dataset) is not TensorDataset or not isinstance(indices, list):
        return None
    plain = all(t.is_cpu and t.is_contiguous() and not t.requires_grad for t in dataset.tensors)
    if not plain or {type(index) for index in indices} != {int}:
        return None
    rows = tensor(indices, device="cpu")
    return [each[rows] for each in dataset.tensors]

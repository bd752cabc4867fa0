"""Adds an arriving gradient to a tensor's `.grad`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from tensorlab._backends.cpu import HOST
from tensorlab._base.dtypes import float32
from tensorlab._base.forks import fork_safe
from tensorlab._base.modes import modes
from tensorlab._core.graph import Gradients
from tensorlab._core.observer import slot
from tensorlab._core.tensor_base import alias, allocate, has_order, order_of

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

_adding = fork_safe(threading.RLock())  # Threads may share a leaf.


def accumulate(leaf: Tensor, grads: Gradients) -> None:
    """Take the gradient out of `grads`, so that one which nothing else holds needs no copy."""
    grad = grads.pop()
    if grad is None or leaf._leaf is None or not leaf._leaf.requires_grad:
        return
    with _adding:
        old = leaf._grad
        if modes.grad_enabled:
            leaf._grad = grad.clone() if old is None else old + grad
        elif old is not None:
            old.add_(grad)
        else:
            grad, order = alias(grad), order_of(leaf)
            storage_is_its_own = grad._storage.nbytes == grad._data.nbytes and _is_sole_owner(grad)
            is_dense = has_order(grad, order) and 0 not in grad._data.strides
            if not (storage_is_its_own and is_dense):
                copy = allocate(grad._storage.backend, grad._data.shape, grad._dtype, order)
                version = copy._counter.version
                grad = copy.copy_(grad)
                copy._counter.version = version  # Like a gradient that needed no copy.
            leaf._grad = grad
    if observer := slot.observer:
        observer.gradient_accumulated(leaf, old is not None)
    if leaf._leaf.after_accumulating:
        for hook in leaf._leaf.after_accumulating.listed():
            returned = hook(leaf)  # The leaf itself, if the hook ends in an in-place op on it.
            if returned is not None and returned is not leaf:
                raise RuntimeError("a post-accumulate hook must return None; change .grad in place")


def clear_gradients(leaves: Iterable[Tensor], set_to_none: bool) -> None:
    """What `zero_grad` does, for a module or an optimizer."""
    cleared: list[Any] = [leaf for leaf in leaves if leaf._grad is not None]
    for leaf in cleared:
        if set_to_none:
            leaf._grad = None
        else:
            leaf._grad._edge = None
            leaf._grad.requires_grad_(False).zero_()
    if cleared and (observer := slot.observer):
        observer.gradients_cleared(cleared)


def retain(tensor: Tensor, grad: Tensor) -> None:
    """Keep the gradient of a tensor that is not a leaf."""
    tensor._grad = grad.clone() if tensor._grad is None else tensor._grad + grad


def _references(tensor: Tensor) -> int:
    return sys.getrefcount(tensor._storage)


@cache
def _references_when_alone() -> int:
    """Measured, because the count differs between Python versions."""
    return _references(allocate(HOST, (0,), float32))


def _is_sole_owner(tensor: Tensor) -> bool:
    if tensor._storage.exposed or tensor._counter is not tensor._storage:
        return False
    return _references(tensor) == _references_when_alone()

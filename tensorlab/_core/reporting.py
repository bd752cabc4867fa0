"""Turns what the engine does into events. Callers test `bus.active` first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorlab._backends.interface import Backend
    from tensorlab._base.spans import Span
    from tensorlab._core.graph import Node
    from tensorlab._core.storage import Entry
    from tensorlab._tensor import Tensor


def allocated(entry: Entry) -> None:
    """A storage entered the ledger, before its kernel ran."""


def freed(entry: Entry) -> None:
    """A storage left the ledger."""


def kernel(
    op: str, backend: Backend, args: Sequence[Any], results: Sequence[Tensor], span: Span | None
) -> None:
    """A primitive ran. Its node, if it gets one, comes afterwards."""


def viewed(op: str, source: Tensor, results: Sequence[Tensor]) -> None:
    """Views were made; no kernel ran."""


def transfer(
    op: str, source: Tensor, target: Tensor, pinned: bool, non_blocking: bool, span: Span | None
) -> None:
    """A copy between devices was queued."""


def sync(op: str, gpu: Backend, span: Span | None) -> None:
    """The host waited for a GPU."""


def write(op: str, tensor: Tensor) -> None:
    """A tensor was written in place; its version has already moved on."""


def node_made(node: Node, results: Sequence[Tensor]) -> None:
    """A node joined the graph."""


def graph_cut(op: str, tensor: Tensor, result: Tensor | None) -> None:
    """The values of a tensor that needs a gradient were taken without its history."""


def backward_started(roots: Sequence[Tensor]) -> None:
    """A backward pass began."""


def node_run(node: Node, grads: Sequence[Tensor | None], results: Sequence[Tensor | None]) -> None:
    """A node turned `grads` into `results`. While it ran, it was `modes.running_node`."""


def node_released(node: Node) -> None:
    """A node let go of what it had saved."""


def backward_ended() -> None:
    """A backward pass ended, with an error or without."""


def gradient_accumulated(leaf: Tensor, had_gradient: bool) -> None:
    """A leaf's `.grad` was set or added to."""


def gradient_cleared(leaf: Tensor) -> None:
    """A leaf's `.grad` was set to None, or zeroed by `zero_grad`."""


def module_entered(module: Any) -> None:
    """A module was called."""


def module_left(module: Any) -> None:
    """A module's call ended, with an error or without."""


def module_moved(module: Any) -> None:
    """`Module.to` or one of its kin ended."""


def optimizer_step_started(optimizer: Any) -> None:
    """`Optimizer.step` was called."""


def optimizer_step_ended(optimizer: Any) -> None:
    """`Optimizer.step` returned."""


def failed(
    error: BaseException, kind: str, op: str, args: Sequence[Any], node: Node | None = None
) -> None:
    """An error is about to be raised; a listener may add to its text."""

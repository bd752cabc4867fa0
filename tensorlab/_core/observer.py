"""The one slot through which the engine can be observed.

Callbacks get the engine's own objects, on the thread that does the work. They must run no op and
keep no tensor. An observer may keep what it likes in the `_observer_tag` of a tensor, a node or a
kept call, and in the `tag` of a storage. Allocations and waits are in `_backends/observer.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    from tensorlab._backends.interface import Backend
    from tensorlab._base.spans import Span
    from tensorlab._core.calls import Call
    from tensorlab._core.graph import Edge, Gradients, Node
    from tensorlab._tensor import Tensor

ErrorKind = Literal[
    "device-mismatch", "overwritten-input", "backward-twice", "no-gradient", "needs-data"
]


class Observer(Protocol):
    wants_outputs: bool  # Whether to call `module_returned`.

    def kernel(
        self,
        op: str,
        backend: Backend,
        args: Sequence[Any],
        results: Sequence[Tensor],
        span: Span | None,
        kept: Call | None,
    ) -> None:
        """A primitive ran. Its node, if it gets one, comes afterwards.

        `kept` serves all calls of this kind, if their results all have these shapes.
        """

    def created(self, op: str, tensor: Tensor) -> None:
        """A tensor came from the user's data, or from a factory that runs no kernel."""

    def column_viewed(self, op: str, source: Tensor, result: Tensor) -> None:
        """A view was made whose last dimension has length one."""

    def written(self, op: str, tensors: Sequence[Tensor]) -> None:
        """Tensors were written in place, and their versions have moved on."""

    def copied(
        self, op: str, source: Tensor, target: Tensor, non_blocking: bool, span: Span | None
    ) -> None:
        """A copy between devices was queued."""

    def pinned_read(self, op: str, tensor: Tensor) -> None:
        """The values of a pinned tensor are about to leave for Python or NumPy."""

    def converted(self, source: Tensor, result: Tensor) -> None:
        """A tensor was copied to another dtype on its own device."""

    def loss_broadcast(self, op: str, input: Tensor, target: Tensor) -> None:
        """A loss is about to broadcast its operands."""

    def detached(self, op: str, tensor: Tensor, result: Tensor | None) -> None:
        """The values of a tensor that needs a gradient were taken without its history."""

    def data_assigned(self, tensor: Tensor) -> None:
        """A tensor's `.data` was set, or a parameter was made."""

    def failed(
        self,
        error: BaseException,
        kind: ErrorKind,
        op: str,
        args: Sequence[Any],
        node: Node | None = None,
    ) -> None:
        """This error is about to be raised. Its message may be added to."""

    def node_made(self, node: Node, results: Sequence[Tensor]) -> None:
        """A node joined the graph."""

    def backward_started(
        self, roots: Sequence[Tensor], edges: Sequence[Edge], create_graph: bool, accumulates: bool
    ) -> None: ...

    def node_run(self, sequence: int, is_leaf: bool, grads: Gradients) -> None:
        """A node has run on `grads`, or a leaf's is about to."""

    def node_released(self, node: Node) -> None:
        """A node let go of what it had saved."""

    def backward_ended(self) -> None:
        """With an error or without."""

    def gradient_accumulated(self, leaf: Tensor, had_gradient: bool) -> None:
        """A leaf's `.grad` was set or added to."""

    def gradients_cleared(self, leaves: Sequence[Tensor]) -> None:
        """Each leaf's `.grad` was set to None, or zeroed by `zero_grad`."""

    def module_entered(self, module: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None: ...

    def module_returned(self, module: Any, output: Any) -> None: ...

    def module_left(self, module: Any, output: Any) -> None:
        """With an error, `output` is None."""

    def module_moved(self, module: Any) -> None:
        """`Module.to` or one of its kin returned."""

    def loader_called(self) -> bool:
        """A loader begins an epoch or is asked for a batch. Say if `loader_returned` is wanted."""

    def loader_returned(self, loader: Any, has_batch: bool) -> None:
        """With an error or without."""

    def step_started(self, optimizer: Any) -> None: ...

    def step_ended(self, optimizer: Any) -> None: ...

    def loss_scaled(self, loss: Tensor) -> None:
        """A `GradScaler` is about to scale it."""

    def gradients_clipped(self, parameters: Sequence[Tensor], limit: float) -> None: ...

    def gradients_unscaling(self, optimizer: Any) -> None: ...

    def train_called(self) -> None:
        """A module is put in training mode."""

    def checkpoint_called(self, function: Any, args: Sequence[Any]) -> None:
        """For a reentrant one."""

    def scale_updated(self) -> None:
        """A `GradScaler` has ended an iteration."""

    def collective(
        self,
        op: str,
        backend: Backend,
        nbytes: int,
        ranks: tuple[int, ...],
        sequence: int,
        issued_at: Any,
        span: Span | None,
        waited: float = 0.0,
        waited_for: int | None = None,
    ) -> None:
        """Ranks have exchanged data, after this one `waited` some seconds for the last to join."""


class _Slot:
    """An observer that is only in `coarse` costs an op nothing.

    It still gets copies, collectives, errors, module calls and moves, loaders, optimizer steps,
    and the start and end of each backward pass.
    """

    __slots__ = ("coarse", "observer")

    def __init__(self) -> None:
        self.observer: Observer | None = None
        self.coarse: Observer | None = None


slot = _Slot()

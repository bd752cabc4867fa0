"""The protocol through which shared code reads one engine's tensors and graph nodes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, NamedTuple

from tensorlab._backends.ledger import Ledger
from tensorlab._backends.stopwatch import TimedEvent
from tensorlab._base.events import NodeMade, Saved, Scope, Shape
from tensorlab._base.sites import Site
from tensorlab.lab.sources._common.elements import Elements
from tensorlab.lab.sources._common.history import StorageHistory, TensorHistory

NonFiniteValue = Literal["NaN", "inf"]


class DeviceScalar(NamedTuple):
    """A number that a real GPU is still computing."""

    gpu: Hashable  # With the stream that computes it.
    value: Any  # A 0-d array or tensor.


class Download(NamedTuple):
    """Numbers on their way to the host. `values.tolist()` may be read once `event` is done."""

    event: TimedEvent
    values: Any
    wait: Callable[[], object]  # For `event`. It is not reported as the program's.


def tensors_of_type(kind: type, values: Iterable[Any]) -> list[Any]:
    """Those among an op's arguments or results, which nest no deeper than a list."""
    found = []
    for value in values:
        if isinstance(value, kind):
            found.append(value)
        elif type(value) is list or type(value) is tuple:
            found += [each for each in value if isinstance(each, kind)]
    return found


class Inspector(ABC):
    """No method runs an op that the program could notice, emits an event or keeps a tensor."""

    tensor_type: type
    has_strides_in_bytes = False  # In `region`. The offset always counts elements.
    ledger: Ledger  # The one that holds this engine's GPU storages now.

    # Where this thread is

    @abstractmethod
    def user_site(self) -> Site:
        """The user's line that is running."""

    @abstractmethod
    def forward_site(self) -> Site | None:
        """During backward, the line that made the running node."""

    @abstractmethod
    def forward_module(self) -> int | None:
        """During backward, the module that made the running node, or 0 if none did."""

    @abstractmethod
    def is_grad_enabled(self) -> bool: ...

    def looking(self) -> AbstractContextManager[Any]:
        """A block in which the methods below may be called from the midst of the user's code."""
        return nullcontext()

    # Tensors

    @abstractmethod
    def storage_history(self, tensor: Any) -> StorageHistory: ...

    @abstractmethod
    def tensor_history(self, tensor: Any) -> TensorHistory: ...

    @abstractmethod
    def known_history(self, tensor: Any) -> TensorHistory | None:
        """`tensor_history`, if it has been asked for before."""

    @abstractmethod
    def shape(self, tensor: Any) -> Shape: ...

    @abstractmethod
    def region(self, tensor: Any) -> tuple[int, ...]:
        """Its offset, shape and strides, run together."""

    @abstractmethod
    def nbytes(self, tensor: Any) -> int: ...

    @abstractmethod
    def storage_bytes(self, tensor: Any) -> int: ...

    @abstractmethod
    def dtype_name(self, tensor: Any) -> str:
        """Such as "float16"."""

    @abstractmethod
    def requires_grad(self, tensor: Any) -> bool: ...

    @abstractmethod
    def gradient(self, tensor: Any) -> Any:
        """Its `grad` or None, with no warning."""

    # Values

    @abstractmethod
    def is_on_host(self, tensor: Any) -> bool:
        """Whether it has values that can be read with no wait."""

    @abstractmethod
    def is_exposed(self, tensor: Any) -> bool:
        """Whether another library, such as NumPy, can write to it unseen."""

    @abstractmethod
    def host_bytes(self, tensor: Any) -> Any:
        """A buffer with the elements of a tensor that `is_on_host`."""

    @abstractmethod
    def host_scalar(self, tensor: Any) -> float | None:
        """The one real element of a tensor that `is_on_host`."""

    @abstractmethod
    def worst_value(self, tensor: Any) -> NonFiniteValue | DeviceScalar | None:
        """None if all is finite, or cannot be read. A real GPU gives its largest magnitude."""

    @abstractmethod
    def squared_norm(self, tensor: Any) -> float | DeviceScalar | None:
        """None if it cannot be read. It never waits."""

    @abstractmethod
    def download(self, gpu: Any, scalars: list[Any]) -> Download | None:
        """Queue a copy of one GPU's `DeviceScalar` values; None if there is no room to."""

    @abstractmethod
    def sample_elements(self, tensor: Any, most: int) -> Elements:
        """A copy of at most so many real numbers of it, from the same places at each call.

        None if it cannot be read. It never waits, and takes no memory on a GPU.
        """

    @abstractmethod
    def read(self, tensor: Any, reduce: Callable[[Any, Any], Any]) -> Any:
        """`reduce(xp, array)` on the tensor's device; None if it cannot be read. It may wait."""

    @abstractmethod
    def is_planning(self) -> bool: ...

    def may_download(self) -> bool:
        """False while a CUDA graph is being captured."""
        return True

    # The graph

    @abstractmethod
    def grad_fn(self, tensor: Any) -> Any:
        """Its node, which has a `name()`, or None for a leaf. A leaf's node has a `variable`."""

    @abstractmethod
    def inputs_of(self, node: Any) -> list[Any]: ...

    # These take what the engine gave `RepeatedSteps.node_made`, which dies with the node.

    @abstractmethod
    def describe_node(
        self, node: Any, device: str, shape: Shape, scopes: tuple[Scope, ...]
    ) -> NodeMade:
        """An engine that no longer knows what a released node had saved gives nothing for it."""

    @abstractmethod
    def module_of(self, node: Any) -> int:
        """The innermost module whose call made it, or 0."""

    @abstractmethod
    def saved_by(self, node: Any) -> tuple[Saved, ...]:
        """What it holds now. Parameters are left out: they would be alive anyway."""

    @abstractmethod
    def holds_tensors(self, node: Any) -> bool:
        """Whether it has saved any, and not yet released them."""

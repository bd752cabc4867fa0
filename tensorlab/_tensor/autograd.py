"""The methods of `Tensor` that concern its gradient."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tensorlab import _backward
from tensorlab._base import device_errors
from tensorlab._base.dtypes import FLOATING
from tensorlab._base.hooks import Hooks, RemovableHandle
from tensorlab._base.modes import modes
from tensorlab._core.dispatch import apply
from tensorlab._core.graph import Leaf, Node, history_of, needs_grad
from tensorlab._core.observer import slot
from tensorlab._core.storage import VersionCounter
from tensorlab._core.tensor_base import TensorBase, take_memory
from tensorlab._core.views import shown_base
from tensorlab._ops.placement.copies import Detach, report_cut

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


class AutogradMethods(TensorBase):
    __slots__ = ()

    @property
    def requires_grad(self: Any) -> bool:
        """Whether ops on this tensor are recorded for the backward pass."""
        return needs_grad(self)

    @requires_grad.setter
    def requires_grad(self: Any, wanted: bool) -> None:
        if not isinstance(wanted, bool):
            raise RuntimeError(f"requires_grad must be a bool, not {type(wanted).__name__}")
        self.requires_grad_(wanted)

    def requires_grad_(self: Any, requires_grad: bool = True) -> Tensor:
        """Start or stop recording ops on this leaf, and return it."""
        if history_of(self) is not None:
            if not requires_grad:
                raise RuntimeError(
                    "you can only change requires_grad flags of leaf variables. "
                    "To use a computed tensor without its history, call detach()."
                )
        elif requires_grad:
            if self._dtype._kind < FLOATING:
                raise RuntimeError(
                    "only Tensors of floating point and complex dtype can require gradients, "
                    f"and this one is {self._dtype}"
                )
            if self._counter.version < 0 and not modes.inference:
                raise RuntimeError(
                    "Setting requires_grad=True on inference tensor outside InferenceMode is not "
                    "allowed. Clone it first."
                )
            self._leaf = self._leaf or Leaf()
            self._leaf.requires_grad = self._tracked = True
        elif self._leaf is not None:
            self._leaf.requires_grad = False
        return self

    @property
    def grad_fn(self: Any) -> Node | None:
        """The node of the op that made this tensor; None for a leaf."""
        edge = history_of(self)
        return None if edge is None else edge[0]._shown()

    @property
    def creator(self: Any) -> Any:
        """Another name for `grad_fn`, which PyTorch's first releases used.

        >>> torch.ones(3, requires_grad=True).exp().creator.name()
        'ExpBackward0'
        """
        return self.grad_fn

    @property
    def output_nr(self: Any) -> int:
        edge = history_of(self)
        return 0 if edge is None else edge[1]

    @property
    def is_leaf(self: Any) -> bool:
        return history_of(self) is None

    @property
    def _base(self: Any) -> Tensor | None:
        return shown_base(self)

    @property
    def _version(self: Any) -> int:
        return max(self._counter.version, 0)

    @property
    def grad(self: Any) -> Any:
        """The gradient that backward passes have added up here, or None."""
        grad = self._grad
        if grad is None and self._edge is not None and not self.retains_grad:
            warnings.warn(
                "The .grad attribute of a Tensor that is not a leaf Tensor is being accessed, and "
                "backward() will not fill it. Call retain_grad() on it, or read the leaf's.",
                stacklevel=2,
            )
        return grad

    @grad.setter
    def grad(self: Any, grad: Tensor | None) -> None:
        if grad is None:
            if (observer := slot.observer) and self._grad is not None:
                observer.gradients_cleared((self,))
        elif not isinstance(grad, TensorBase):
            raise TypeError(f"assigned grad must be a Tensor or None, not {type(grad).__name__}")
        elif grad is self:
            raise RuntimeError("can't assign a tensor as its own grad")
        elif grad.device != self.device:
            raise RuntimeError(device_errors.misplaced_gradient(str(grad.device), str(self.device)))
        else:
            for what in ("dtype", "shape"):
                if getattr(grad, what) != getattr(self, what):
                    raise RuntimeError(
                        f"attempting to assign a gradient with {what} {getattr(grad, what)} to a "
                        f"tensor with {what} {getattr(self, what)}; they must match"
                    )
        self._grad = grad

    @grad.deleter
    def grad(self: Any) -> None:
        self.grad = None

    @property
    def data(self: Any) -> Tensor:
        """The same memory, outside autograd: not even writes to it are noticed.

        Assigning swaps this tensor's memory, dtype and device, and keeps it the same object.
        """
        twin = apply(Detach, self, "data")
        twin._counter = VersionCounter(min(self._counter.version, 0))
        return twin

    @data.setter
    def data(self: Any, donor: Tensor) -> None:
        if not isinstance(donor, TensorBase):
            raise TypeError(f"Variable data has to be a tensor, but got {type(donor).__name__}")
        if donor._dtype._kind < FLOATING and needs_grad(self):
            raise RuntimeError(
                "data set to a tensor that requires gradients must be floating point or complex"
            )
        edge = history_of(self)
        if donor._storage is not self._storage or donor._data is not self._data:
            self._view = None
        take_memory(self, donor)
        if edge is not None:
            self._edge = (*edge[:2], self._data.shape, self._dtype, self._storage.backend)
        if observer := slot.observer:
            observer.data_assigned(self)

    def detach_(self: Any) -> Tensor:
        """Drop this tensor's history, making it a leaf that needs no gradient."""
        if shown_base(self) is not None:
            raise RuntimeError("Can't detach views in-place. Use detach() instead.")
        report_cut("detach_", self, self)
        self._edge = self._view = None
        return self.requires_grad_(False)

    def backward(
        self: Any,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Add this tensor's gradient to the `.grad` of every leaf that it was computed from."""
        _backward.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    def register_hook(self: Any, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call `hook(grad)` whenever this tensor's gradient is computed; it may return another."""
        _expect_gradient(self, "register a hook on")
        edge = history_of(self)
        if edge is not None:
            return edge[0]._hook_table().on_outputs.setdefault(edge[1], Hooks()).add(hook)
        if self._leaf.hooks is None:
            self._leaf.hooks = Hooks()
        return self._leaf.hooks.add(hook)

    def register_post_accumulate_grad_hook(
        self: Any, hook: Callable[[Tensor], None]
    ) -> RemovableHandle:
        """Call `hook(self)` whenever this leaf's `.grad` has been updated."""
        _expect_gradient(self, "register a hook on")
        if not self.is_leaf:
            raise RuntimeError(
                "post accumulate grad hooks cannot be registered on non-leaf tensors"
            )
        if self._leaf.after_accumulating is None:
            self._leaf.after_accumulating = Hooks()
        return self._leaf.after_accumulating.add(hook)

    def retain_grad(self: Any) -> None:
        """Have `backward` fill `.grad`, although this tensor is not a leaf."""
        _expect_gradient(self, "retain_grad on")
        if (edge := history_of(self)) is not None:
            edge[0]._hook_table().retainers[edge[1]] = weakref.ref(self)

    @property
    def retains_grad(self: Any) -> bool:
        edge = history_of(self)
        return bool(edge and edge[0]._hooks and edge[1] in edge[0]._hooks.retainers)


def _expect_gradient(tensor: Tensor, action: str) -> None:
    if not needs_grad(tensor):
        raise RuntimeError(f"cannot {action} a tensor that doesn't require gradient")

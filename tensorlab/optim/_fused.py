"""The shared `step` of optimizers whose update is one primitive."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tensorlab._backends.cpu import HOST
from tensorlab._backends.interface import Backend
from tensorlab._base.dtypes import float32
from tensorlab._core.dispatch import apply
from tensorlab._core.grad_mode import enable_grad, no_grad
from tensorlab._core.tensor_base import adopt, allocate, hollow, order_of
from tensorlab._ops.optim.update import Update
from tensorlab._tensor import Tensor
from tensorlab.optim.optimizer import Optimizer

Group = dict[str, Any]


class FusedOptimizer(Optimizer):
    """Updates all of a group's parameters that share a device and dtype in one kernel."""

    _update: ClassVar[type[Update]]

    def _settings(self, group: Group) -> Any:
        """The group's options, as the primitive takes them."""
        raise NotImplementedError

    def _advance(self, group: Group, parameter: Tensor) -> tuple[float, list[Tensor | None]]:
        """Count a step for this parameter; return its number and the state, made if need be."""
        raise NotImplementedError

    def _temporaries(self, group: Group) -> int:
        """How many parameter-sized temporaries PyTorch's unfused update holds at once."""
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. `closure` recomputes the returned loss."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        with no_grad():
            for group in self.param_groups:
                if group.get("differentiable"):
                    raise NotImplementedError("differentiable=True is not supported")
                batches: defaultdict[Any, list[Tensor]] = defaultdict(list)
                for parameter in group["params"]:
                    if parameter._grad is not None:
                        batches[parameter._storage.backend, parameter._dtype].append(parameter)
                for (backend, _), parameters in batches.items():
                    self._step_batch(group, backend, parameters)
        return loss

    def _step_batch(self, group: Group, backend: Backend, parameters: list[Tensor]) -> None:
        steps, tensors = [], []
        for parameter in parameters:
            step, state = self._advance(group, parameter)
            steps.append(step)
            tensors += [parameter, parameter._grad, *state]
        booked = []
        if backend.simulated and not group.get("fused"):  # So that a plan holds for PyTorch too.
            if group.get("foreach") is False:
                parameters = [max(parameters, key=Tensor.numel)]
            for parameter in parameters * self._temporaries(group):
                booked.append(hollow(backend, parameter._data.shape, parameter._dtype))
        apply(self._update, self._settings(group), steps, *tensors)


def blank_like(parameter: Tensor) -> Tensor:
    """Uninitialised state, laid out like its parameter."""
    backend = parameter._storage.backend
    return allocate(backend, parameter._data.shape, parameter._dtype, order_of(parameter))


def count_step(state: dict[str, Any]) -> float:
    """Add one to `state["step"]`, a host tensor as in PyTorch's checkpoints, and return it."""
    if not isinstance(state.get("step"), Tensor):
        state["step"] = adopt(np.array(state.get("step", 0), np.float32), float32, HOST)
    counter = state["step"]._data
    counter[()] = step = float(counter) + 1
    return step


def check_at_least_zero(**options: Any) -> None:
    for name, value in options.items():
        if not value >= 0:
            raise ValueError(f"Invalid {name} value: {value}; it must be at least 0")


def check_betas(betas: tuple[float, float]) -> None:
    for index, beta in enumerate(betas):
        if not 0 <= beta < 1:
            raise ValueError(f"Invalid beta parameter at index {index}: {beta}; use 0 <= beta < 1")

"""Averaging a model's weights over training."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensorlab._base.devices import DeviceLike
from tensorlab._core.grad_mode import no_grad
from tensorlab._ops.placement import tensor
from tensorlab._tensor import Tensor
from tensorlab.nn import Module
from tensorlab.nn.modules.batchnorm import _BatchNorm
from tensorlab.optim.lr_scheduler._base import LRScheduler, check_choice, per_group
from tensorlab.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

Average = Callable[[Tensor, Tensor, Any], Tensor]
AverageInPlace = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def get_swa_avg_fn() -> Average:
    """The plain mean: a function of the mean so far, the new value and the count so far."""
    return lambda mean, value, count: mean + (value - mean) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """The exponential moving average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"Invalid decay value {decay}; it must be between 0 and 1")
    return lambda mean, value, count: decay * mean + (1 - decay) * value


def _in_place(average: Average) -> AverageInPlace:
    @no_grad()
    def update(means: Sequence[Tensor], values: Sequence[Tensor], count: Any) -> None:
        for mean, value in zip(means, values, strict=True):
            mean.copy_(average(mean, value, count))

    return update


def get_swa_multi_avg_fn() -> AverageInPlace:
    """The plain mean, written into a list of tensors."""
    return _in_place(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> AverageInPlace:
    """The exponential moving average, written into a list of tensors."""
    return _in_place(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of a model, as `module`, whose weights average those given to `update_parameters`."""

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: DeviceLike | None = None,
        avg_fn: Average | None = None,
        multi_avg_fn: AverageInPlace | None = None,
        use_buffers: bool = False,
    ) -> None:
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("Only one of avg_fn and multi_avg_fn should be provided")
        super().__init__()
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Take in the model's weights. Its buffers are copied, or with `use_buffers` averaged."""
        count, means, values = int(self.n_averaged), [], []
        for kind, averaged in (("parameters", True), ("buffers", self.use_buffers)):
            for own, given in zip(
                getattr(self.module, kind)(), getattr(model, kind)(), strict=True
            ):
                if averaged and count:
                    means.append(own.detach())
                    values.append(given.detach().to(own.device))
                else:
                    own.copy_(given)
        if means:
            update = self.multi_avg_fn or _in_place(self.avg_fn or get_swa_avg_fn())
            update(means, values, tensor(count, device="cpu"))
        self.n_averaged += 1


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike | None = None) -> None:
    """Measure the batch norms' statistics afresh, in one pass over a loader."""
    momenta = {each: each.momentum for each in model.modules() if isinstance(each, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        model.train()
        for batch in loader:
            input = batch[0] if isinstance(batch, (list, tuple)) else batch
            model(input if device is None else input.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Moves the rate to `swa_lr` over `anneal_epochs`, and holds it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"anneal_epochs must be a whole number, not {anneal_epochs!r}")
        self.anneal_epochs = anneal_epochs
        self._anneal_strategy = check_choice("anneal_strategy", anneal_strategy, "cos", "linear")
        for group, rate in zip(
            optimizer.param_groups, per_group(optimizer, "swa_lr", swa_lr), strict=True
        ):
            group["swa_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def _left(self, step: int) -> float:
        """How much of the way to `swa_lr` is still to go."""
        done = min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[Any]:
        now, before = self._left(self._step_count - 1), self._left(self._step_count - 2)
        kept, groups = now and now / before, self.optimizer.param_groups
        return [group["swa_lr"] + (group["lr"] - group["swa_lr"]) * kept for group in groups]

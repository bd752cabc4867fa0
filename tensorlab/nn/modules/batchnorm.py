"""Norms over each channel, which can keep running statistics for evaluation."""

from __future__ import annotations

from typing import Any, ClassVar

import tensorlab
from tensorlab import Tensor
from tensorlab.nn import functional as F
from tensorlab.nn import init
from tensorlab.nn.modules._parts import (
    Device,
    Dtype,
    add_parameter,
    joined,
    reset_to_identity,
    settings,
)
from tensorlab.nn.modules.module import Module

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d"]


class _NormBase(Module):
    _input_ndims: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: Dtype = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        shape = (num_features,)
        add_parameter(self, "weight", affine, shape, device, dtype)
        add_parameter(self, "bias", affine and bias, shape, device, dtype)
        for name, size, element in (
            ("running_mean", shape, dtype),
            ("running_var", shape, dtype),
            ("num_batches_tracked", (), tensorlab.int64),
        ):
            kept = (
                tensorlab.empty(size, device=device, dtype=element) if track_running_stats else None
            )
            self.register_buffer(name, kept)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            reset_to_identity(self.running_var, self.running_mean)
            init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        reset_to_identity(self.weight, self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._input_ndims:
            expected = " or ".join(f"{ndim}D" for ndim in self._input_ndims)
            raise ValueError(f"expected {expected} input (got {input.ndim}D input)")

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        # Many published checkpoints are older than the counter.
        if self.num_batches_tracked is not None and f"{prefix}running_mean" in state_dict:
            state_dict.setdefault(f"{prefix}num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def extra_repr(self) -> str:
        return joined(
            self.num_features,
            settings(self, "eps", "momentum", "affine"),
            f"bias={self.bias is not None}",
            settings(self, "track_running_stats"),
        )


class _BatchNorm(_NormBase):
    def _normalise(self, input: Tensor, mean: Any, var: Any, momentum: float) -> Tensor:
        by_batch = self.training or mean is None
        return F.batch_norm(input, mean, var, self.weight, self.bias, by_batch, momentum, self.eps)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, momentum = self.running_mean, self.running_var, self.momentum or 0.0
        if self.training and not self.track_running_stats:
            mean = var = None
        elif self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:
                momentum = 1 / float(self.num_batches_tracked)
        return self._normalise(input, mean, var, momentum)


class BatchNorm1d(_BatchNorm):
    """Standardises each channel of an input (N, C) or (N, C, L) over the batch."""

    _input_ndims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardises each channel of an input (N, C, H, W) over the batch."""

    _input_ndims = (4,)


class BatchNorm3d(_BatchNorm):
    """Standardises each channel of an input (N, C, D, H, W) over the batch."""

    _input_ndims = (5,)

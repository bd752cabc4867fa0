"""Batch norm over the batches of all the ranks of a process group."""

from __future__ import annotations

import math
from typing import Any

import tensorlab
from tensorlab import Tensor, no_grad
from tensorlab._base.dtypes import accumulation_dtype
from tensorlab._ops.nn.standardize import affine, per_channel
from tensorlab.autograd import Function
from tensorlab.nn.modules._parts import Device, Dtype
from tensorlab.nn.modules.batchnorm import _BatchNorm
from tensorlab.nn.modules.module import Module

__all__ = ["SyncBatchNorm"]


class SumOverRanks(Function):
    """Every rank's loss depends on the sum, so its gradient is the same sum."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, own.clone()
        tensorlab.distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return SumOverRanks.apply(grad.contiguous(), ctx.group), None


class SyncBatchNorm(_BatchNorm):
    """A batch norm whose statistics, in training, are those of all the ranks' batches as one."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Device = None,
        dtype: Dtype = None,
        *,
        bias: bool = True,
    ) -> None:
        options = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *options, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ValueError(f"expected at least 2D input (got {input.ndim}D input)")

    def _normalise(self, input: Tensor, mean: Any, var: Any, momentum: float) -> Tensor:
        ranks, group = tensorlab.distributed, self.process_group
        if not (self.training and ranks.is_initialized() and ranks.get_world_size(group) > 1):
            return super()._normalise(input, mean, var, momentum)
        wide, shape = input.to(accumulation_dtype(input.dtype)), per_channel(input.shape)
        axes = (0, *range(2, input.ndim))
        own_count = wide.new_full((1,), math.prod(input.shape[axis] for axis in axes))
        totals = SumOverRanks.apply(tensorlab.cat([wide.sum(axes), own_count]), group)
        count = totals[-1].detach()
        batch_mean = totals[:-1] / count
        centred = wide - batch_mean.view(shape)
        squares = SumOverRanks.apply((centred * centred).sum(axes), group)
        if mean is not None:
            with no_grad():
                mean.lerp_(batch_mean.to(mean.dtype), momentum)
                var.lerp_((squares / (count - 1)).to(var.dtype), momentum)
        standard = centred * (squares / count + self.eps).rsqrt().view(shape)
        return affine(standard, self.weight, self.bias, shape).to(input.dtype)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """Replace each batch norm in a model with one of these, over the same tensors."""
        if not isinstance(module, _BatchNorm):
            for name, child in list(module.named_children()):
                module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
            return module
        options = module.eps, module.momentum, module.affine, module.track_running_stats
        twin = cls(module.num_features, *options, process_group, "meta").train(module.training)
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            setattr(twin, name, getattr(module, name))
        return twin

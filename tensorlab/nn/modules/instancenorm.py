"""Norms over each channel of each sample."""

from __future__ import annotations

from tensorlab import Tensor
from tensorlab.nn import functional as F
from tensorlab.nn.modules._parts import Device, Dtype
from tensorlab.nn.modules.batchnorm import _NormBase

__all__ = ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: Dtype = None,
        *,
        bias: bool = True,
    ) -> None:
        options = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *options, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batch = input.unsqueeze(0) if input.ndim == self._input_ndims[0] else input
        if self.affine and batch.shape[1] != self.num_features:
            raise ValueError(f"expected {self.num_features} channels, but got {batch.shape[1]}")
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        by_sample = self.training or not self.track_running_stats
        result = F.instance_norm(batch, *tensors, by_sample, self.momentum or 0.0, self.eps)
        return result if batch is input else result.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """Standardises each channel of each sample of an input (N, C, L)."""

    _input_ndims = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Standardises each channel of each sample of an input (N, C, H, W)."""

    _input_ndims = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Standardises each channel of each sample of an input (N, C, D, H, W)."""

    _input_ndims = (4, 5)

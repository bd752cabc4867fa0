"""Layers that learn the size of their input at the first call, and then become the usual ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import tensorlab
from tensorlab import Tensor
from tensorlab._ops.nn.checks import is_batched
from tensorlab.nn.modules.batchnorm import BatchNorm1d, BatchNorm2d, BatchNorm3d
from tensorlab.nn.modules.conv import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
)
from tensorlab.nn.modules.instancenorm import (
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    _InstanceNorm,
)
from tensorlab.nn.modules.linear import Linear
from tensorlab.nn.modules.module import Module

__all__ = [
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
    "LazyInstanceNorm1d",
    "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
    "LazyLinear",
]


class _Lazy(Module):
    """Takes the usual layer's arguments after the first. Until then, its tensors are empty."""

    _size_name: ClassVar[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)  # type: ignore[call-arg]
        for tensor in self._sized().values():
            tensor.data = tensor.new_empty(0)
        self._sizing = self.register_forward_pre_hook(_Lazy._before_first_call, with_kwargs=True)

    def reset_parameters(self) -> None:
        """Does nothing yet: there is nothing to draw."""

    def _sized(self) -> dict[str, Tensor]:
        own = [*self.named_parameters(recurse=False), *self.named_buffers(recurse=False)]
        return {name: tensor for name, tensor in own if tensor.ndim}

    def _size_in(self, input: Tensor) -> int:
        raise NotImplementedError

    def _shape(self, name: str, size: int) -> Sequence[int]:
        raise NotImplementedError

    def _size_from(self, shape: Sequence[int]) -> int:
        """The inverse of `_shape`, for the first of the layer's tensors."""
        raise NotImplementedError

    def _grow(self, size: int) -> None:
        # The tensors stay the same objects, so that an optimizer made earlier still knows them.
        shapes = [(tensor, self._shape(name, size)) for name, tensor in self._sized().items()]
        with tensorlab.inference_mode(False):
            for tensor, shape in shapes:
                tensor.data = tensor.new_empty(tuple(shape))
        setattr(self, self._size_name, size)
        self._sizing.remove()
        del self._sizing
        usual: Any = next(kind for kind in type(self).__mro__ if not issubclass(kind, _Lazy))
        self.__class__ = usual

    def _before_first_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._grow(self._size_in(args[0] if args else kwargs["input"]))
        self.reset_parameters()

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        first = state_dict.get(prefix + next(iter(self._sized()), ""))
        if first is None or first.shape == (0,):
            super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
            return
        self._grow(self._size_from(first.shape))
        self.reset_parameters()
        self._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class LazyLinear(_Lazy, Linear):
    """A `Linear` without `in_features`."""

    _size_name = "in_features"

    def _size_in(self, input: Tensor) -> int:
        return input.shape[-1]

    def _shape(self, name: str, size: int) -> Sequence[int]:
        return (self.out_features, size) if name == "weight" else (self.out_features,)

    def _size_from(self, shape: Sequence[int]) -> int:
        return shape[-1]


class _LazyConv(_Lazy):
    _size_name = "in_channels"

    def _size_in(self, input: Tensor) -> int:
        is_batched(input, self._spatial, type(self).__name__)
        return input.shape[-1 - self._spatial]

    def _shape(self, name: str, size: int) -> Sequence[int]:
        if size % self.groups:
            raise ValueError(f"in_channels ({size}) must be divisible by groups ({self.groups})")
        whole, split = (size, self.out_channels) if self.transposed else (self.out_channels, size)
        weight = (whole, split // self.groups, *self.kernel_size)
        return weight if name == "weight" else (self.out_channels,)

    def _size_from(self, shape: Sequence[int]) -> int:
        return shape[0] if self.transposed else shape[1] * self.groups


class _LazyNorm(_Lazy):
    _size_name = "num_features"

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, *args, **kwargs)
        if track_running_stats:
            self.num_batches_tracked.zero_()

    def _size_in(self, input: Tensor) -> int:
        self._check_input_dim(input)
        unbatched = isinstance(self, _InstanceNorm) and input.ndim == self._input_ndims[0]
        return input.shape[0 if unbatched else 1]

    def _shape(self, name: str, size: int) -> Sequence[int]:
        return (size,)

    def _size_from(self, shape: Sequence[int]) -> int:
        return shape[0]


class LazyConv1d(_LazyConv, Conv1d):
    """A `Conv1d` without `in_channels`."""


class LazyConv2d(_LazyConv, Conv2d):
    """A `Conv2d` without `in_channels`."""


class LazyConv3d(_LazyConv, Conv3d):
    """A `Conv3d` without `in_channels`."""


class LazyConvTranspose1d(_LazyConv, ConvTranspose1d):
    """A `ConvTranspose1d` without `in_channels`."""


class LazyConvTranspose2d(_LazyConv, ConvTranspose2d):
    """A `ConvTranspose2d` without `in_channels`."""


class LazyConvTranspose3d(_LazyConv, ConvTranspose3d):
    """A `ConvTranspose3d` without `in_channels`."""


class LazyBatchNorm1d(_LazyNorm, BatchNorm1d):
    """A `BatchNorm1d` without `num_features`."""


class LazyBatchNorm2d(_LazyNorm, BatchNorm2d):
    """A `BatchNorm2d` without `num_features`."""


class LazyBatchNorm3d(_LazyNorm, BatchNorm3d):
    """A `BatchNorm3d` without `num_features`."""


class LazyInstanceNorm1d(_LazyNorm, InstanceNorm1d):
    """An `InstanceNorm1d` without `num_features`."""


class LazyInstanceNorm2d(_LazyNorm, InstanceNorm2d):
    """An `InstanceNorm2d` without `num_features`."""


class LazyInstanceNorm3d(_LazyNorm, InstanceNorm3d):
    """An `InstanceNorm3d` without `num_features`."""

"""`autocast`, and the questions and decorators that go with it."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from tensorlab._backends import registry
from tensorlab._base import dtypes
from tensorlab._core.grad_mode import Switch
from tensorlab.amp._casting import active, cast, state, switch

__all__ = ["autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]


def is_autocast_available(device_type: str) -> bool:
    """Whether autocast knows a kind of device."""
    return device_type in state.dtypes


def _kind(device_type: str) -> str:
    if not isinstance(device_type, str):
        raise ValueError(f"device_type must be 'cuda' or 'cpu', not {device_type!r}; use its .type")
    if not is_autocast_available(kind := device_type.partition(":")[0]):
        raise RuntimeError(f"unsupported autocast device_type {kind!r}: use 'cuda' or 'cpu'")
    return kind


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread casts ops on a kind of device."""
    return device_type in active()


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """The half type that autocast uses, or would use, on a kind of device."""
    return active().get(device_type) or state.dtypes[_kind(device_type)]


def get_autocast_gpu_dtype() -> dtypes.dtype:
    """The older spelling of `get_autocast_dtype("cuda")`."""
    return get_autocast_dtype("cuda")


def get_autocast_cpu_dtype() -> dtypes.dtype:
    """The older spelling of `get_autocast_dtype("cpu")`."""
    return get_autocast_dtype("cpu")


def is_autocast_cpu_enabled() -> bool:
    """The older spelling of `is_autocast_enabled("cpu")`."""
    return is_autocast_enabled("cpu")


def set_autocast_enabled(device_type: str, enabled: bool) -> None:
    """Turn autocast on or off for this thread, with no block."""
    switch(_kind(device_type), get_autocast_dtype(device_type) if enabled else None)


def set_autocast_dtype(device_type: str, dtype: dtypes.dtype) -> None:
    """Choose this thread's half type for a kind of device."""
    state.dtypes[_kind(device_type)] = dtype
    if is_autocast_enabled(device_type):
        switch(device_type, dtype)


def is_autocast_cache_enabled() -> bool:
    """Whether a weight is cast only once in an `autocast` block."""
    return state.caches


def clear_autocast_cache() -> None:
    """Free the cast copies of weights."""
    state.cache.clear()


class autocast(Switch):
    """Runs products and convolutions in a half type, and ops that need the range in float32.

    Wrap the forward pass and the loss. The backward pass follows their types by itself.
    """

    _outer: tuple[tuple[Any, ...], ...] = ()

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self.device = _kind(device_type)
        self.fast_dtype = (
            get_autocast_dtype(self.device) if dtype is None else dtypes.as_dtype(dtype)
        )
        self._caches = state.caches if cache_enabled is None else cache_enabled
        hindrance = None
        if self.device == "cpu" and self.fast_dtype not in (dtypes.bfloat16, dtypes.float16):
            hindrance = f"the CPU casts to bfloat16 or float16, not {self.fast_dtype}"
        elif enabled and self.device == "cuda" and not registry.gpus():
            hindrance = "CUDA is not available"
        if enabled and hindrance:
            warnings.warn(f"Disabling autocast: {hindrance}", stacklevel=2)
        self._enabled = enabled and not hindrance

    def __enter__(self) -> autocast:
        self._outer += ((active().get(self.device), state.dtypes[self.device], state.caches),)
        state.dtypes[self.device], state.caches = self.fast_dtype, self._caches
        state.depth += 1
        switch(self.device, self.fast_dtype if self._enabled else None)
        return self

    def __exit__(self, *exception: object) -> None:
        half, state.dtypes[self.device], state.caches = self._outer[-1]
        self._outer = self._outer[:-1]
        switch(self.device, half)
        state.depth -= 1
        if not state.depth:
            state.cache.clear()


def custom_fwd(
    fwd: Callable[..., Any] | None = None,
    *,
    device_type: str,
    cast_inputs: dtypes.dtype | None = None,
) -> Any:
    """Decorate a `Function.forward`. With `cast_inputs` it runs in that type, out of autocast."""
    kind = _kind(device_type)
    if fwd is None:
        return functools.partial(custom_fwd, device_type=kind, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        half = active().get(kind)
        ctx._autocast_dtype = half if cast_inputs is None else None
        if half is None or cast_inputs is None:
            return fwd(ctx, *args, **kwargs)
        with autocast(kind, enabled=False):
            args, kwargs = cast((args, kwargs), kind, cast_inputs)
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorate a `Function.backward`, to run under the autocast that its `custom_fwd` had."""
    kind = _kind(device_type)
    if bwd is None:
        return functools.partial(custom_bwd, device_type=kind)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with autocast(kind, ctx._autocast_dtype, enabled=ctx._autocast_dtype is not None):
            return bwd(ctx, *grads)

    return backward

"""Small top-level functions that scripts call and the library itself does not."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from tensorlab import cpu, cuda
from tensorlab._base import devices, dtypes
from tensorlab._tensor.legacy import parse_type


def set_default_tensor_type(t: Any, /) -> None:
    """Set the default dtype and device from a class such as `cuda.FloatTensor`, or its name."""
    element, on_gpu = parse_type(t)
    dtypes.set_default_dtype(element)
    devices.set_default_device("cuda" if on_gpu else None)


def get_device_module(device: devices.DeviceLike | None = None) -> ModuleType:
    """`cuda` or `cpu`: the one for a device, or by default for the best that there is."""
    kind = (
        ("cuda" if cuda.is_available() else "cpu")
        if device is None
        else devices.device(device).type
    )
    if kind not in ("cuda", "cpu"):
        raise RuntimeError(f"the device {kind!r} has no module")
    return cuda if kind == "cuda" else cpu


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)

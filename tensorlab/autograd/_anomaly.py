"""Finding the forward call behind a failure in the backward pass."""

from __future__ import annotations

from tensorlab._base.modes import modes
from tensorlab._core.grad_mode import Switch


class detect_anomaly(Switch):
    """Keep each node's forward stack, to show if it fails; with `check_nan`, NaN is a failure."""

    def __init__(self, check_nan: bool = True) -> None:
        self._wanted = True, check_nan

    def __enter__(self) -> None:
        self._outer = modes.keeps_stacks, modes.checks_nan
        modes.keeps_stacks, modes.checks_nan = self._wanted

    def __exit__(self, *exception: object) -> None:
        modes.keeps_stacks, modes.checks_nan = self._outer


class set_detect_anomaly(detect_anomaly):
    """Turn `detect_anomaly` on or off: at once, and until the end of the block if there is one."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._wanted = mode, mode and check_nan
        super().__enter__()

    def __enter__(self) -> None:
        modes.keeps_stacks, modes.checks_nan = self._wanted


def is_anomaly_enabled() -> bool:
    """Whether `detect_anomaly` is on for this thread."""
    return modes.keeps_stacks

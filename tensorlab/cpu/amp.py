"""The older spelling of `tensorlab.amp.autocast`, with the device given."""

from __future__ import annotations

from tensorlab import amp
from tensorlab._base import dtypes

__all__ = ["autocast"]


class autocast(amp.autocast):
    """`amp.autocast("cpu", ...)`."""

    def __init__(
        self,
        enabled: bool = True,
        dtype: dtypes.dtype = dtypes.bfloat16,
        cache_enabled: bool = True,
    ) -> None:
        super().__init__("cpu", dtype, enabled, cache_enabled)

"""Signal processing."""

from tensorlab.signal import windows

__all__ = ["windows"]

"""The host: NumPy, reused buffers and tuned kernels."""

from tensorlab._backends.cpu.host import HOST
from tensorlab._backends.cpu.kernels.copies import SMALL
from tensorlab._backends.cpu.pool import quiet

__all__ = ["HOST", "SMALL", "quiet"]

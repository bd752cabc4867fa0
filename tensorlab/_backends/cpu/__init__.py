"""The host: NumPy, reused buffers and tuned kernels."""

from tensorlab._backends.cpu.host import HOST, SMALL, quiet

__all__ = ["HOST", "SMALL", "quiet"]

"""Fuses chains of pointwise ops into single kernels.

The user's Python runs on every call, so nothing can go stale. Ops that can be fused return a
pending tensor, and a chain is compiled and run when one of its results is first needed.
"""

from tensorlab._compiler.options import asks_for_fusion
from tensorlab._compiler.recorder import fusing

__all__ = ["asks_for_fusion", "fusing"]

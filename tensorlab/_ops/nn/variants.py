"""One primitive under the several names that PyTorch has for its cases."""

from __future__ import annotations

from functools import cache

from tensorlab._core.primitive import Primitive


@cache
def variant(op: type[Primitive], name: str, node: str) -> type[Primitive]:
    """`op`, with another name in events and graphs. It keeps its class name, and so its kernels."""
    names = {"name": name, "node_name": f"{node}Backward0", "__module__": op.__module__}
    return type(op.__name__, (op,), names)

"""Views, and ops that rearrange or join elements."""

from tensorlab._ops.shape.axes import permute

__all__ = ["permute"]

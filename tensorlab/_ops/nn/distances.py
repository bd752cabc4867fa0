"""Lengths of vectors, and distances between them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorlab._base.shapes import broadcast
from tensorlab._core.composites import cast_whole
from tensorlab._core.writes import with_out
from tensorlab._ops.creation import triu_indices
from tensorlab._ops.nn.checks import Ints, check_floating, shape_of

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


@with_out
def normalize(input: Tensor, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12) -> Tensor:
    """Scale the vectors along `dim` to a `p`-norm of one."""
    return input / input.norm(p, dim, keepdim=True).clamp(min=eps)


@cast_whole
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along `dim`."""
    op = "cosine_similarity"
    shape = broadcast(shape_of(x1, op, "x1"), shape_of(x2, op, "x2"))
    if not (x1.is_floating_point() or x2.is_floating_point()):
        raise RuntimeError(f"{op}: expected floating point inputs, got {x1.dtype} and {x2.dtype}")
    x1 = x1 if x1.is_floating_point() else x1.to(x2.dtype)
    x2 = x2 if x2.is_floating_point() else x2.to(x1.dtype)
    first, second = (normalize(x.expand(shape), 2, dim, eps) for x in (x1, x2))
    return (first * second).sum(dim)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return (x1 - x2 + eps).norm(p, -1, keepdim=keepdim)


@cast_whole
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The distance between each two rows: the upper triangle of `cdist(input, input)`, flat."""
    shape = shape_of(input, "pdist")
    if len(shape) != 2 or p < 0:
        raise RuntimeError(f"pdist needs a 2D input and p >= 0, but got {list(shape)} and p={p}")
    check_floating("pdist", input)
    first, second = triu_indices(shape[0], shape[0], 1, device=input.device).unbind()
    if not shape[1]:
        return input.sum(1)[first]
    return (input[first] - input[second]).norm(p, 1)

"""Losses that want one score or distance to beat another by a margin."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tensorlab._base.dtypes import int64
from tensorlab._core.composites import cast_whole
from tensorlab._ops.nn.activations import logsigmoid
from tensorlab._ops.nn.checks import check_floating, shape_of
from tensorlab._ops.nn.distances import pairwise_distance
from tensorlab._ops.nn.reduction import reduced, reduction_of

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


def _check_same_ndim(op: str, **tensors: Tensor) -> None:
    shapes = {name: list(shape_of(tensor, op, name)) for name, tensor in tensors.items()}
    if len({len(shape) for shape in shapes.values()}) > 1:
        raise RuntimeError(f"{op}: expected the same number of dimensions, but got {shapes}")


@cast_whole
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The logistic loss, for targets of 1 and -1."""
    reduction = reduction_of(reduction, size_average, reduce)
    return reduced(-logsigmoid(input * target.expand_as(input)), reduction)


@cast_whole
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The input where the target is 1, and its shortfall from `margin` where the target is -1."""
    reduction = reduction_of(reduction, size_average, reduce)
    shortfall = (margin - input).clamp(min=0)
    return reduced(shortfall.where(target != 1, 0) + input.where(target != -1, 0), reduction)


@cast_whole
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The shortfall of `target * (input1 - input2)` from `margin`."""
    reduction = reduction_of(reduction, size_average, reduce)
    _check_same_ndim("margin_ranking_loss", input1=input1, input2=input2, target=target)
    return reduced((float(margin) - target * (input1 - input2)).clamp(min=0), reduction)


@cast_whole
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """One minus the cosine where the target is 1, and its excess over `margin` where it is -1."""
    reduction = reduction_of(reduction, size_average, reduce)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            "cosine_embedding_loss: expected 2D inputs with a 1D target, or 1D inputs with a 0D "
            f"one, but got {list(input1.shape)}, {list(input2.shape)} and {list(target.shape)}"
        )
    squares = ((input1 * input1).sum(-1) + 1e-12) * ((input2 * input2).sum(-1) + 1e-12)
    cosine = (input1 * input2).sum(-1) / squares.sqrt()
    excess = (cosine - margin).clamp(min=0)
    return reduced((1 - cosine).where(target == 1, 0) + excess.where(target == -1, 0), reduction)


def _as_rows(op: str, input: Tensor, target: Tensor) -> Tensor:
    shape = shape_of(input, op)
    if len(shape) > 2 or shape[-1:] == (0,):
        raise RuntimeError(f"{op}: Expected non-empty vector or matrix, but got {list(shape)}")
    if target.dtype is not int64:
        raise RuntimeError(f"{op}: expected scalar type Long for the target, got {target.dtype}")
    check_floating(op, input)
    return input if len(shape) == 2 else input.reshape(1, -1)


@cast_whole
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean shortfall from `margin` of the target class's lead over each other, to power `p`."""
    op, reduction = "multi_margin_loss", reduction_of(reduction, size_average, reduce)
    if p not in (1, 2):
        raise ValueError(f"{op}: only p == 1 and p == 2 supported, got {p}")
    if weight is not None and weight.ndim != 1:
        raise ValueError(f"{op}: weight must be one-dimensional, got {list(weight.shape)}")
    rows = _as_rows(op, input, target)
    count, classes = rows.shape
    if (
        target.ndim > 1
        or target.numel() != count
        or (weight is not None and len(weight) != classes)
    ):
        raise RuntimeError(
            f"{op}: inconsistent size: scores {list(input.shape)} need {count} targets, got "
            f"{list(target.shape)}, and {classes} weights if any"
        )
    chosen = target.reshape(count, 1)
    shortfalls = (margin - rows.gather(1, chosen) + rows).relu().scatter(1, chosen, 0)
    losses = (shortfalls if p == 1 else shortfalls * shortfalls).sum(1) / classes
    if weight is not None:
        losses = losses * weight[chosen[:, 0]]
    return reduced(losses.view(target.shape), reduction)


@cast_whole
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """A hinge loss for several classes a sample. Each row of targets ends at its first -1."""
    op, reduction = "multilabel_margin_loss", reduction_of(reduction, size_average, reduce)
    rows = _as_rows(op, input, target)
    if (target.shape or (1,)) != (input.shape or (1,)):
        raise RuntimeError(
            f"{op}: inconsistent target size: {list(target.shape)} for input of size: "
            f"{list(input.shape)}"
        )
    target = target.reshape(rows.shape)
    listed = (target < 0).cumsum(1) == 0
    chosen = target.where(listed, 0)
    others = chosen.new_zeros(rows.shape).scatter_add(1, chosen, listed.long()) == 0
    shortfalls = (1 - rows.gather(1, chosen).unsqueeze(2) + rows.unsqueeze(1)).relu()
    losses = shortfalls.where(listed.unsqueeze(2) & others.unsqueeze(1), 0).sum((1, 2))
    return reduced(losses.view(input.shape[:-1]) / rows.shape[1], reduction)


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of raw scores, averaged over the last dimension."""
    reduction = reduction_of(reduction, size_average, reduce)
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    losses = losses if weight is None else losses * weight
    return reduced(losses.sum(input.ndim - 1) / input.shape[-1], reduction)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss`, with any distance."""
    reduction = reduction_of(reduction)
    if margin <= 0:
        raise ValueError(f"margin must be greater than 0, got {margin}")
    _check_same_ndim("triplet_margin_loss", anchor=anchor, positive=positive, negative=negative)
    distance = distance_function or pairwise_distance
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return reduced((margin + near - far).clamp(min=0), reduction)


@cast_whole
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The shortfall from `margin` of how much nearer the positive is than the negative."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=reduction_of(reduction, size_average, reduce),
    )

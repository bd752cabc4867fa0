"""Losses over very many classes, which own the last linear layer."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorlab
from tensorlab import Tensor
from tensorlab._ops.nn.linear_loss import LinearCrossEntropyOptions
from tensorlab.nn import functional as F
from tensorlab.nn.modules._parts import Device, Dtype, joined, settings
from tensorlab.nn.modules.container import ModuleList, Sequential
from tensorlab.nn.modules.linear import Linear
from tensorlab.nn.modules.loss import _WeightedLoss
from tensorlab.nn.modules.module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss", "LinearCrossEntropyLoss"]


class ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """A softmax over classes sorted from common to rare, which spends less on the rare ones.

    `cutoffs` divides them into a head and clusters, each `div_value` times narrower than the last.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if not cutoffs or any(low >= high for low, high in itertools.pairwise([0, *self.cutoffs])):
            raise ValueError(
                f"cutoffs should rise from 1 to below {n_classes}, got {list(cutoffs)}"
            )
        self.in_features, self.n_classes = in_features, n_classes
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for cluster, (low, high) in enumerate(itertools.pairwise(self.cutoffs), 1):
            widths = itertools.pairwise(
                [in_features, int(in_features // div_value**cluster), high - low]
            )
            self.tail.append(Sequential(*[Linear(*pair, False, device, dtype) for pair in widths]))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> ASMoutput:
        if input_.ndim not in (1, 2) or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                f"expected an input (N, features) with N targets, or one of each, but got "
                f"{list(input_.shape)} and {list(target_.shape)}"
            )
        rows, target = input_.reshape(-1, input_.shape[-1]), target_.flatten()
        if ((target < 0) | (target >= self.n_classes)).any():
            raise RuntimeError(f"Target values should be in [0, {self.n_classes - 1}]")
        in_head, losses = target, rows.new_zeros(len(rows))
        for cluster, (low, high) in enumerate(itertools.pairwise(self.cutoffs)):
            inside = (target >= low) & (target < high)
            chosen = inside.nonzero().squeeze(1)
            if len(chosen):
                in_head = in_head.masked_fill(inside, self.shortlist_size + cluster)
                scores = self.tail[cluster](rows[chosen])
                own = F.cross_entropy(scores, target[chosen] - low, reduction="none")
                losses = losses.index_add(0, chosen, own.to(losses.dtype))
        losses = losses + F.cross_entropy(self.head(rows), in_head, reduction="none")
        return ASMoutput(-losses.view(target_.shape), losses.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all the classes."""
        head = (
            self.head(input).log_softmax(1).split([self.shortlist_size] + [1] * self.n_clusters, 1)
        )
        pairs = zip(self.tail, head[1:], strict=True)
        return tensorlab.cat(
            [head[0], *[own(input).log_softmax(1) + odds for own, odds in pairs]], 1
        )

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each row."""
        return self.log_prob(input).argmax(1)


class LinearCrossEntropyLoss(_WeightedLoss):
    """A `Linear` and a `CrossEntropyLoss`. With `options`, it holds only a chunk of the scores."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: Sequence[int] = (),
        bias: bool = False,
        device: Device = None,
        dtype: Dtype = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: LinearCrossEntropyOptions | None = None,
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.num_classes, self.out_features = num_classes, tuple(out_features)
        self.ignore_index, self.label_smoothing, self.options = (
            ignore_index,
            label_smoothing,
            options,
        )
        self.linear = Linear(
            in_features, num_classes * math.prod(out_features), bias, device, dtype
        )

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        shape, bias = (self.num_classes, *self.out_features), self.linear.bias
        return F.linear_cross_entropy(
            input,
            self.linear.weight.unflatten(0, shape),
            target,
            linear_bias=None if bias is None else bias.view(shape),
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            options=self.options,
        )

    def extra_repr(self) -> str:
        return joined(
            settings(self.linear, "in_features"),
            settings(self, "num_classes", "out_features"),
            f"bias={self.linear.bias is not None}",
            settings(self, "reduction", "ignore_index", "label_smoothing", "options"),
        )

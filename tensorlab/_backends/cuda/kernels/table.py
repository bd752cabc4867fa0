"""Which of our kernels stands in for which primitive."""

from __future__ import annotations

from functools import partial
from typing import Any

from tensorlab._backends.cuda.array_module import CupyModule
from tensorlab._backends.cuda.kernels import (
    attention,
    convolution,
    embedding,
    norms,
    pointwise,
    pooling,
    products,
    softmax,
    updates,
)
from tensorlab._backends.interface import Kernel


def written_kernels(xp: CupyModule) -> dict[str, Kernel]:
    """By the class name of the primitive that each stands in for."""
    return {
        "Mm": products.half_product,
        "Bmm": products.half_product,
        "Addmm": products.half_addmm,
        "Softmax": partial(softmax.softmax, False),
        "SoftmaxBackward": partial(softmax.softmax_backward, False),
        "LogSoftmax": partial(softmax.softmax, True),
        "LogSoftmaxBackward": partial(softmax.softmax_backward, True),
        "NllLoss": partial(softmax.nll_loss, xp.faults),
        "NllLossBackward": softmax.nll_loss_backward,
        "LayerNorm": norms.layer_norm,
        "LayerNormBackward": norms.layer_norm_backward,
        "RmsNorm": norms.rms_norm,
        "RmsNormBackward": norms.rms_norm_backward,
        "GroupNorm": norms.group_norm,
        "GroupNormBackward": norms.group_norm_backward,
        "BatchNorm": norms.batch_norm,
        "FrozenBatchNorm": norms.frozen_batch_norm,
        "BatchNormBackward": norms.batch_norm_backward,
        "Convolution": convolution.convolution,
        "ConvolutionBackward": convolution.convolution_backward,
        "MaxPool": pooling.max_pool,
        "MaxPoolBackward": pooling.max_pool_backward,
        "AvgPool": pooling.avg_pool,
        "AvgPoolBackward": pooling.avg_pool_backward,
        "EmbeddingBackward": embedding.embedding_backward,
        "Attention": attention.attention,
        "AttentionBackward": attention.attention_backward,
        "MaskedSelect": xp.masked_select,
    }


def fused_kernel(op: Any, xp: CupyModule, into: bool) -> Kernel:
    """The kernel for an elementwise primitive: an optimizer's update, or a pointwise op."""
    if op.mutates:
        return partial(updates.run, op, xp)
    return partial(pointwise.run, op) if into else partial(pointwise.run, op, None)

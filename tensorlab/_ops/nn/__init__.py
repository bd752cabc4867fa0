"""The ops that neural networks are made of. `nn.functional` offers more of them than this."""

from tensorlab._ops.nn.activations import celu, celu_, selu, selu_
from tensorlab._ops.nn.average_pooling import adaptive_avg_pool1d, avg_pool1d
from tensorlab._ops.nn.batch_norms import native_batch_norm
from tensorlab._ops.nn.convolutions import (
    conv1d,
    conv2d,
    conv3d,
    conv_tbc,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    convolution,
)
from tensorlab._ops.nn.dropouts import native_dropout
from tensorlab._ops.nn.embeddings import embedding_renorm_
from tensorlab._ops.nn.group_norms import group_norm, native_group_norm
from tensorlab._ops.nn.layer_norms import layer_norm, native_layer_norm, rms_norm
from tensorlab._ops.nn.linear import bilinear
from tensorlab._ops.nn.max_pooling import (
    max_pool1d,
    max_pool1d_with_indices,
    max_pool2d,
    max_pool3d,
)
from tensorlab._ops.nn.padding import constant_pad_nd
from tensorlab._ops.nn.rectifiers import hardshrink, prelu, rrelu, rrelu_, threshold, threshold_
from tensorlab._ops.nn.softmaxes import log_softmax, softmax

__all__ = [
    "adaptive_avg_pool1d",
    "avg_pool1d",
    "bilinear",
    "celu",
    "celu_",
    "constant_pad_nd",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_tbc",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convolution",
    "embedding_renorm_",
    "group_norm",
    "hardshrink",
    "layer_norm",
    "log_softmax",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool3d",
    "native_batch_norm",
    "native_dropout",
    "native_group_norm",
    "native_layer_norm",
    "prelu",
    "rms_norm",
    "rrelu",
    "rrelu_",
    "selu",
    "selu_",
    "softmax",
    "threshold",
    "threshold_",
]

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
from tensorlab._ops.nn.distances import cosine_similarity, pairwise_distance, pdist
from tensorlab._ops.nn.dropouts import native_dropout
from tensorlab._ops.nn.embeddings import embedding_renorm_
from tensorlab._ops.nn.grids import grid_sampler, grid_sampler_2d, grid_sampler_3d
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
from tensorlab._ops.nn.positional import (
    alpha_dropout,
    batch_norm,
    dropout,
    dropout_,
    embedding,
    feature_alpha_dropout,
    feature_dropout,
    instance_norm,
)
from tensorlab._ops.nn.rearranging import (
    channel_shuffle,
    native_channel_shuffle,
    pixel_shuffle,
    pixel_unshuffle,
)
from tensorlab._ops.nn.rectifiers import hardshrink, prelu, rrelu, rrelu_, threshold, threshold_
from tensorlab._ops.nn.softmaxes import log_softmax, softmax

__all__ = [
    "adaptive_avg_pool1d",
    "alpha_dropout",
    "avg_pool1d",
    "batch_norm",
    "bilinear",
    "celu",
    "celu_",
    "channel_shuffle",
    "constant_pad_nd",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_tbc",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convolution",
    "cosine_similarity",
    "dropout",
    "dropout_",
    "embedding",
    "embedding_renorm_",
    "feature_alpha_dropout",
    "feature_dropout",
    "grid_sampler",
    "grid_sampler_2d",
    "grid_sampler_3d",
    "group_norm",
    "hardshrink",
    "instance_norm",
    "layer_norm",
    "log_softmax",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool3d",
    "native_batch_norm",
    "native_channel_shuffle",
    "native_dropout",
    "native_group_norm",
    "native_layer_norm",
    "pairwise_distance",
    "pdist",
    "pixel_shuffle",
    "pixel_unshuffle",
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

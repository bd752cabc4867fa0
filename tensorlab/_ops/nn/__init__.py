"""The ops that neural networks are made of. `nn.functional` offers more of them than this."""

from tensorlab._ops.nn.activations import celu, celu_, selu, selu_
from tensorlab._ops.nn.layer_norms import layer_norm, native_layer_norm, rms_norm
from tensorlab._ops.nn.linear import bilinear
from tensorlab._ops.nn.rectifiers import hardshrink, prelu, rrelu, rrelu_, threshold, threshold_
from tensorlab._ops.nn.softmaxes import log_softmax, softmax

__all__ = [
    "bilinear",
    "celu",
    "celu_",
    "hardshrink",
    "layer_norm",
    "log_softmax",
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

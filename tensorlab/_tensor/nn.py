"""The methods of `Tensor` that come from `_ops/nn`."""

from tensorlab._ops import nn


class NnMethods:
    __slots__ = ()

    hardshrink = nn.hardshrink
    log_softmax = nn.log_softmax
    prelu = nn.prelu
    softmax = nn.softmax

"""Layers, losses and the `Module` that holds their parameters."""

from tensorlab._ops.nn.linear_loss import LinearCrossEntropyOptions
from tensorlab.nn import functional, init, modules
from tensorlab.nn.modules import *
from tensorlab.nn.parameter import Buffer, Parameter

__all__ = ["Buffer", "LinearCrossEntropyOptions", "Parameter", "functional", "init"]
__all__ += modules.__all__

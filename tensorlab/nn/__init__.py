"""Layers, losses and the `Module` that holds their parameters."""

from tensorlab._ops.nn.linear_loss import LinearCrossEntropyOptions
from tensorlab.nn import functional, init, modules, utils
from tensorlab.nn.modules import *
from tensorlab.nn.parameter import Buffer, Parameter

__all__ = ["Buffer", "LinearCrossEntropyOptions", "Parameter", "functional", "init", "utils"]
__all__ += modules.__all__

"""Layers, losses and the `Module` that holds their parameters."""

from tensorlab.nn import functional, init, modules
from tensorlab.nn.modules import *
from tensorlab.nn.parameter import Parameter

__all__ = ["Parameter", "functional", "init"]
__all__ += modules.__all__

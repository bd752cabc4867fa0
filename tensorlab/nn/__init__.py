"""Layers, losses and the `Module` that holds their parameters."""

from tensorlab._base import interrupts as _interrupts
from tensorlab._ops.nn.linear_loss import LinearCrossEntropyOptions
from tensorlab.nn import attention, functional, init, modules, parallel, utils
from tensorlab.nn.modules import *
from tensorlab.nn.parallel import DataParallel
from tensorlab.nn.parameter import Buffer, Parameter

__all__ = [
    "Buffer",
    "DataParallel",
    "LinearCrossEntropyOptions",
    "Parameter",
    "attention",
    "functional",
    "init",
    "parallel",
    "utils",
]
__all__ += modules.__all__

_interrupts.rebind_submodules(__name__)

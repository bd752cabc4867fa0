"""Optimizers, and schedules for their learning rates."""

from tensorlab._base import interrupts as _interrupts
from tensorlab.optim import lr_scheduler, swa_utils
from tensorlab.optim.adadelta import Adadelta
from tensorlab.optim.adagrad import Adagrad
from tensorlab.optim.adam import Adam, AdamW
from tensorlab.optim.adamax import Adamax
from tensorlab.optim.asgd import ASGD
from tensorlab.optim.lbfgs import LBFGS
from tensorlab.optim.nadam import NAdam
from tensorlab.optim.optimizer import Optimizer
from tensorlab.optim.radam import RAdam
from tensorlab.optim.rmsprop import RMSprop
from tensorlab.optim.rprop import Rprop
from tensorlab.optim.sgd import SGD

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "lr_scheduler",
    "swa_utils",
]

_interrupts.rebind_submodules(__name__)

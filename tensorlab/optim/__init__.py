"""Optimizers, and schedules for their learning rates."""

from tensorlab.optim.adam import Adam, AdamW
from tensorlab.optim.optimizer import Optimizer
from tensorlab.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]

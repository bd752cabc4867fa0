"""Ops that work element by element."""

from tensorlab._ops.pointwise.arithmetic import add, mul, neg

__all__ = ["add", "mul", "neg"]

"""Stands in for PyTorch in any process that has this folder on its path."""

from tensorlab._cli.aliases import alias_torch

alias_torch()

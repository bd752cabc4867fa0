"""Ops that fold dimensions away, and running folds."""

__all__: list[str] = []

"""Tensors made from nothing."""

__all__: list[str] = []

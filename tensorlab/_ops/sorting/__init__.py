"""Ops that order or count elements."""

__all__: list[str] = []

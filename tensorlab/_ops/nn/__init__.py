"""The ops that neural networks are made of."""

__all__: list[str] = []

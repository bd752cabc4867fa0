"""Reading and writing chosen elements."""

__all__: list[str] = []

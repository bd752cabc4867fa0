"""A hint for oneDNN, which tensorlab does not use."""

__all__ = ["enabled", "is_available"]

enabled = True


def is_available() -> bool:
    """Always false."""
    return False

"""The exception classes that PyTorch adds to Python's."""


class OutOfMemoryError(RuntimeError):
    """A device has no room for an allocation."""

    __module__ = "tensorlab"


class LinAlgError(RuntimeError):
    """A matrix does not have the property that a factorisation needs."""

    __module__ = "tensorlab.linalg"

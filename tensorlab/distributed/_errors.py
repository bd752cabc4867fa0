"""What goes wrong between ranks."""


class DistError(RuntimeError):
    """The ranks did not do the same thing together."""

    __module__ = "tensorlab.distributed"

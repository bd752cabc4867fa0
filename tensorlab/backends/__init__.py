"""The switches that scripts set. They are hints: each is kept, and none changes a result."""

from tensorlab.backends import cuda, cudnn, mkldnn, mps

__all__ = ["cuda", "cudnn", "mkldnn", "mps"]

"""A tensor and autograd library with PyTorch's API, and a lab that shows what it does.

Use it as `import tensorlab as torch`.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from tensorlab import _lazy
from tensorlab._names import *
from tensorlab._ops.creation import *
from tensorlab._ops.indexing import *
from tensorlab._ops.linalg import *
from tensorlab._ops.nn import *
from tensorlab._ops.placement import *
from tensorlab._ops.pointwise import *
from tensorlab._ops.random import *
from tensorlab._ops.reductions import *
from tensorlab._ops.shape import *
from tensorlab._ops.sorting import *

__version__ = "0.1.0"

if not _TYPE_CHECKING:
    __getattr__ = _lazy.load
    __dir__ = _lazy.names

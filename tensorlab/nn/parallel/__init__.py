"""One model, trained on several GPUs or by several processes."""

from tensorlab.nn.parallel._replicas import DataParallel, gather, parallel_apply, replicate, scatter
from tensorlab.nn.parallel.distributed import DistributedDataParallel

__all__ = [
    "DataParallel",
    "DistributedDataParallel",
    "gather",
    "parallel_apply",
    "replicate",
    "scatter",
]

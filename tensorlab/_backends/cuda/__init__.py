"""Real NVIDIA GPUs, through CuPy. Importing this loads neither CuPy nor the driver."""

from __future__ import annotations

import functools

from tensorlab._backends.cuda import probe
from tensorlab._backends.interface import Gpu


@functools.cache
def real_gpus() -> list[Gpu]:
    """The GPUs that CuPy can use, after `CUDA_VISIBLE_DEVICES`; `probe` says why there are none."""
    count = probe.probe().gpus
    if not count:
        return []
    from tensorlab._backends.cuda.gpu import CudaGpu

    return [CudaGpu(index) for index in range(count)]

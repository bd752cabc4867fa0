"""Who else holds a card's memory, from NVIDIA's management library."""

from __future__ import annotations

import os
from typing import NamedTuple


class Holders(NamedTuple):
    """Bytes in use on a card. `this_process` is None where a container hides process ids."""

    used: int
    this_process: int | None
    processes: int


def holders(pci_bus_id: str) -> Holders | None:
    """None without nvidia-ml-py or its library. The bus id is immune to CUDA_VISIBLE_DEVICES."""
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        try:
            card = pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)
            used = pynvml.nvmlDeviceGetMemoryInfo(card).used
            running = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return None
    ours = next((each.usedGpuMemory for each in running if each.pid == os.getpid()), None)
    return Holders(used, ours, len(running))

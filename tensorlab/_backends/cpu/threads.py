"""How many threads the host's kernels use."""

from __future__ import annotations

import math
import operator
import os
from pathlib import Path

MOST_THREADS = 256


def _physical(processors: set[int]) -> int:
    """Two threads on one core share its vector units, and gain nothing."""
    system = Path("/sys/devices/system/cpu")
    try:
        if (system / "smt/active").read_text().strip() == "1":
            lists = (system / f"cpu{n}/topology/thread_siblings_list" for n in processors)
            return len({siblings.read_text() for siblings in lists})
    except OSError:
        pass
    return len(processors)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        cores = _physical(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    try:  # A container may see every core of its host, and have the time of only a few.
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return cores


def _default() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(asked) if asked.isdecimal() and int(asked) else _usable_cores(), MOST_THREADS)


_count = _default()


def get_num_threads() -> int:
    """The number of threads that one CPU op may use."""
    return _count


def set_num_threads(count: int, /) -> None:
    """Let one CPU op use `count` threads, up to 256. This limits the process's BLAS too."""
    global _count
    try:
        count = operator.index(count)
    except TypeError:
        raise RuntimeError(f"set_num_threads expects an int, but got {count!r}") from None
    if count < 1:
        raise RuntimeError(f"set_num_threads expects a positive integer, but got {count}")
    from threadpoolctl import threadpool_limits

    _count = min(count, MOST_THREADS)
    threadpool_limits(_count, user_api="blas")

"""Finds out whether CuPy can reach a GPU, and if not, why."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import re
import sys
import warnings
from typing import NamedTuple

from tensorlab._base.interrupts import import_whole

OLDEST_CUPY = (14, 2)
OLDEST_CUDA = 12

_CARD_TOO_OLD = "the card is too old for this CUDA"
_SIMULATE = "Simulated GPUs need no driver: set TENSORLAB_SIMULATE=2."


class Probe(NamedTuple):
    """How many GPUs work. With none, `problem` says why and `remedy` what to do."""

    gpus: int
    problem: str = ""
    remedy: str = ""


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the installed driver runs, or None if there is no driver."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    packed = ctypes.c_int()
    if library.cuDriverGetVersion(ctypes.byref(packed)) or not packed.value:
        return None
    return packed.value // 1000, packed.value % 1000 // 10


def cupy_wheels() -> dict[str, str]:
    """The version of each installed distribution of CuPy."""
    from importlib import metadata

    found = ((each.metadata["Name"] or "", each.version) for each in metadata.distributions())
    return {name: version for name, version in found if re.fullmatch(r"cupy([-_].*)?", name)}


@functools.cache
def probe() -> Probe:
    """Look once, without raising or warning, and load CuPy only where it might work."""
    driver = driver_version()
    if sys.modules.get("cupy") is None:
        if driver is None:
            return _no_driver()
        if importlib.util.find_spec("cupy") is None:
            return diagnose(driver, {}, "")
    try:
        count, failure = _count_with_cupy(), ""
    except Exception as error:  # A broken installation can raise anything while it loads.
        count, failure = 0, f"{type(error).__name__}: {error}".strip()
    return Probe(count) if count else diagnose(driver, cupy_wheels(), failure)


def diagnose(driver: tuple[int, int] | None, wheels: dict[str, str], failure: str) -> Probe:
    """Explain why CuPy found no GPU, given what is installed and the error that it raised."""
    if driver is None:
        return _no_driver()
    runs = f"the driver runs CUDA up to {driver[0]}.{driver[1]}"
    if driver[0] < OLDEST_CUDA:
        return Probe(0, f"{runs}, and CUDA {OLDEST_CUDA} is needed", "Update the NVIDIA driver.")
    cuda = OLDEST_CUDA if _CARD_TOO_OLD in failure else min(driver[0], 13)
    install = f'pip install "cupy-cuda{cuda}x[ctk]>=14.2,<15" nvidia-ml-py'
    replace = f"Run: pip uninstall {' '.join(wheels)} && {install}"
    if not wheels and not failure:
        return Probe(0, "CuPy is not installed", f"Run: {install}")
    if len(wheels) > 1:
        return Probe(0, f"{' and '.join(wheels)} overwrite each other's files", replace)
    for name in wheels:
        built_for = re.search(r"cuda(\d\d)", name)
        if built_for and int(built_for[1]) > driver[0]:
            return Probe(0, f"{name} is built for CUDA {built_for[1]}, but {runs}", replace)
    if failure and "cudaErrorNoDevice" not in failure:
        return Probe(0, f"CuPy failed with {failure}", replace if wheels else f"Run: {install}")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return Probe(0, f"CUDA_VISIBLE_DEVICES={visible!r} names no GPU", "Unset or correct it.")
    return Probe(0, "the driver sees no GPU", "See what nvidia-smi reports.")


def _no_driver() -> Probe:
    remedy = f"If this machine has an NVIDIA card, install its driver. {_SIMULATE}"
    return Probe(0, "no NVIDIA driver was found", remedy)


def _count_with_cupy() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cupy = import_whole("cupy")
        if tuple(map(int, cupy.__version__.split(".")[:2])) < OLDEST_CUPY:
            raise ImportError(f"version {cupy.__version__} is too old")
        count: int = cupy.cuda.runtime.getDeviceCount()
        if count:
            oldest = min(cupy.cuda.nvrtc.getSupportedArchs())  # Even `a + b` needs NVRTC.
            if all(int(cupy.cuda.Device(at).compute_capability) < oldest for at in range(count)):
                raise RuntimeError(f"{_CARD_TOO_OLD}, which starts at sm_{oldest}")
    return count

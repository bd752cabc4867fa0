"""Real CuPy on host memory: a stand-in for the CUDA driver, with two devices.

NVRTC must accept every kernel; g++ then builds the same source and the host runs it. Call
`install()` in a process of its own, before CuPy is imported. What cannot be stood in for raises
`Unsupported`. `docs/cuda.md` lists what this proves and what it is blind to.
"""

import importlib.metadata
import os
import shutil
import sys

from tests.support.host_cuda import compiler, libraries
from tests.support.host_cuda.driver import Driver, Runtime, Unsupported
from tests.support.host_cuda.journal import journal
from tests.support.host_cuda.patching import redirect

__all__ = ["Unsupported", "install", "journal", "missing", "runtime"]

CUPY_VERSION = "14.2.0"
runtime = Runtime()


def missing():
    """Why the stand-in cannot run on this machine, or None if it can."""
    if sys.platform != "linux" or shutil.which("g++") is None:
        return "the CUDA stand-in needs Linux and g++"
    for package in ("cupy-cuda13x", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "nvidia-cuda-crt"):
        try:
            version = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            return f"the CUDA stand-in needs {package}, from the [test] extra"
        if package.startswith("cupy") and version != CUPY_VERSION:
            return f"the CUDA stand-in needs CuPy {CUPY_VERSION}, not {version}"
    return None


def install():
    """Put the stand-in under CuPy, for the rest of this process."""
    if "cupy" in sys.modules:
        raise RuntimeError("install the CUDA stand-in before CuPy is imported")
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB is compiled into the wheel, for the GPU alone.
    os.environ["CUPY_CACHE_DIR"] = str(compiler.CACHE / "cupy")

    # Each module copies the tables of those that it imports, so the order matters.
    redirect(importlib.import_module("cupy_backends.cuda.api.runtime"), runtime)
    redirect(importlib.import_module("cupy_backends.cuda.api.driver"), Driver(runtime))
    libraries.replace_before_import(runtime)
    import cupy

    libraries.replace_after_import(runtime)
    compiler.intercept_nvrtc()
    if compiler.SANITIZE:
        cupy.cuda.set_allocator(None)  # The pool's rounding would hide a small overrun.

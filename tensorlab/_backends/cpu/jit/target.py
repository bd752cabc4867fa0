"""What this processor offers, learnt without loading LLVM."""

import os
import platform

from numpy._core._multiarray_umath import __cpu_features__ as _features

X86 = platform.machine() in ("x86_64", "amd64")
WIDE_X86 = X86 and all(_features.get(name) for name in ("AVX2", "FMA3", "F16C"))

# Anywhere else, every op runs its NumPy reference.
ENABLED = (
    os.name == "posix"
    and (WIDE_X86 or platform.machine() in ("aarch64", "arm64"))
    and os.environ.get("TENSORLAB_CPU_KERNELS") != "0"
)

# Elements in a vector. On ARM, LLVM spreads one over two registers, of which it has twice as many.
LANES = 16 if _features.get("AVX512_SKX") else 8

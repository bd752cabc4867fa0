"""A clean run under the sanitizers means something only if they can catch a kernel out."""

import subprocess
import sys

from tests.support.host_cuda.compiler import SANITIZE

OVERRUN = """
from tests.support import host_cuda
host_cuda.install()
import cupy
source = '''// tensorlab
extern "C" __global__ void overrun(float *x) { __syncthreads(); x[threadIdx.x] = 1; }'''
cupy.RawKernel(source, "overrun")((1,), (8,), (cupy.empty(7, "f4"),))
"""

if SANITIZE:

    def test_a_write_one_past_the_end_is_reported():
        done = subprocess.run([sys.executable, "-c", OVERRUN], capture_output=True, text=True)
        assert done.returncode != 0
        assert "heap-buffer-overflow" in done.stderr

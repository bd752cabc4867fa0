"""The stand-in itself: it computes what a GPU would, and refuses what a GPU would."""

import cupy
import cupyx
import numpy as np
import pytest

from tests.support.host_cuda import Unsupported, journal

STAGGERED = """
extern "C" __global__ void reverse(float *values) {
  __shared__ float staged[64];
  staged[threadIdx.x] = values[threadIdx.x];
  BARRIER;
  values[threadIdx.x] = staged[63 - threadIdx.x];
}
"""


def run_reverse(barrier, values):
    cupy.RawKernel(STAGGERED.replace("BARRIER", barrier), "reverse")((1,), (64,), (values,))
    return values.get()


def test_a_missing_barrier_gives_a_wrong_answer():
    values = np.arange(64, dtype="f4")
    assert np.array_equal(run_reverse("__syncthreads()", cupy.asarray(values)), values[::-1])
    assert not np.array_equal(run_reverse("__syncwarp()", cupy.asarray(values)), values[::-1])


def test_memory_of_another_device_is_refused():
    with cupy.cuda.Device(1):
        far = cupy.asarray(np.ones((8, 8), "f4"))
    with pytest.raises(RuntimeError, match="pointer to device 1"):
        far @ far
    with pytest.raises(RuntimeError, match="pointer to device 1"):
        run_reverse("__syncthreads()", far)


def test_a_download_is_not_there_until_the_host_waits():
    values, pinned = cupy.asarray(np.ones(4, "f4")), cupyx.empty_pinned(4, "f4")
    with journal.watch() as calls:
        values.get(out=pinned, blocking=False)
        assert np.isnan(pinned).all()
        cupy.cuda.get_current_stream().synchronize()
    assert pinned.tolist() == [1, 1, 1, 1]
    assert [(call.kind, call.nbytes) for call in calls] == [("download", 16), ("sync", 0)]


def test_source_that_only_the_host_compiler_accepts_is_refused():
    source = 'extern "C" __global__ void host_only(float *x) { *x = __builtin_powif(*x, 2); }'
    with pytest.raises(cupy.cuda.compiler.CompileException):
        cupy.RawKernel(source, "host_only").compile()


@pytest.mark.parametrize(
    "use",
    [
        lambda: cupy.random.default_rng(0),
        lambda: cupy.random.rand(3),
        lambda: cupy.fft.fft(cupy.asarray(np.ones(4, "c8"))),
        lambda: cupy.linalg.cholesky(cupy.asarray(np.eye(2, dtype="f4"))),
        lambda: cupy.cuda.Stream().begin_capture(),
    ],
    ids=["generator", "cuRAND", "cuFFT", "cuSOLVER", "graphs"],
)
def test_what_it_cannot_do_is_refused(use):
    with pytest.raises(Unsupported):
        use()

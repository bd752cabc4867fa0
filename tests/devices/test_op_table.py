"""Every row of the op table on the last GPU, forward and backward, against PyTorch's CPU.

Each new kernel costs CuPy a compile, so without `--full` it gets one row of each family.
"""

import contextlib
import importlib
import pkgutil

import pytest

import tensorlab
from tensorlab import lab
from tests.devices.suite import BACKEND
from tests.ops import table
from tests.support.host_cuda import Unsupported, journal
from tests.support.oracle import assert_same, flatten

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# The stand-in has no such library. docs/cuda.md lists the ops that need one.
ABSENT_LIBRARIES = ("cuSOLVER", "cuFFT", "cuBLAS, beyond GEMM")


def rows():
    for module in pkgutil.iter_modules(table.__path__):
        cases = getattr(importlib.import_module(f"{table.__name__}.{module.name}"), "CASES", ())
        for number, case in enumerate(cases):
            quick = number == 0 or BACKEND == "simulated"
            marks = () if quick else pytest.mark.full
            yield pytest.param(case, id=f"{module.name}-{case}", marks=marks)


@contextlib.contextmanager
def no_secret_syncs():
    """On the stand-in, fail if the driver was made to wait and the lab was not told."""
    if BACKEND != "stand-in":
        yield
        return
    try:
        with journal.watch() as calls, lab.record() as run:
            yield
    except Unsupported as refusal:
        if str(refusal) not in ABSENT_LIBRARIES:
            raise
        pytest.skip(f"the stand-in has no {refusal}")
    assert len(calls.of("sync")) == sum(row["count"] for row in run.summary()["syncs"])


@pytest.mark.parametrize("case", rows())
def test_values_and_gradients(cuda, case, request):
    dtypes = case.dtypes if request.config.getoption("--full") else case.dtypes[:1]
    for dtype in dtypes:
        with no_secret_syncs():
            result = case.run(tensorlab, dtype, cuda)[0]
        expected = case.run(torch, dtype)[0]
        assert_same(result, expected, case.tolerance)
    if case.grads and "float32" in case.dtypes:
        with no_secret_syncs():
            gradients = case.derivatives(tensorlab, "float32", cuda, orders=1)
        assert all(gradient.device == cuda for gradient in flatten(gradients))
        expected = case.derivatives(torch, "float32", orders=1)
        assert_same(gradients, expected, max(case.tolerance or 0, 1e-3))

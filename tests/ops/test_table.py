"""Every row of the op table, against PyTorch."""

import pytest
import torch

import tensorlab
from tests.ops.table import all_cases
from tests.support.oracle import assert_same, flatten

CASES = all_cases()
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=repr)


@each(CASES)
def test_values_and_dtypes(case):
    for dtype in case.dtypes:
        assert_same(case.run(tensorlab, dtype)[0], case.run(torch, dtype)[0], case.tolerance)


@each([case for case in CASES if case.grads and {"float32", "complex64"} & set(case.dtypes)])
def test_gradients(case):
    for narrow, wide in (("float32", "float64"), ("complex64", "complex128")):
        if narrow in case.dtypes:
            ours, theirs = (case.derivatives(lib, wide) for lib in (tensorlab, torch))
            assert_same(ours, theirs, case.tolerance or 1e-6)


@each([case for case in CASES if case.meta])
def test_rule_agrees_with_kernel(case):
    def layouts(device):
        results = flatten(case.run(tensorlab, case.dtypes[0], device)[0])
        return [(t.shape, t.dtype, t.is_contiguous()) for t in results]

    assert layouts("meta") == layouts("cpu")

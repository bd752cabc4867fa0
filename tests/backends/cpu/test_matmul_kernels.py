import numpy as np
import pytest

from tensorlab._backends.cpu.kernels.matmul import product
from tests.support.kernels import assert_like_torch, normal


def laid_out(rng, shape, dtype):
    """Row-major, column-major, or with gaps along both."""
    *batch, rows, columns = shape
    match rng.integers(3):
        case 0:
            return rng.standard_normal(shape).astype(dtype)
        case 1:
            return rng.standard_normal((*batch, columns, rows)).astype(dtype).mT
    return rng.standard_normal((*batch, 2 * rows, 2 * columns)).astype(dtype)[..., ::2, ::2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_of_awkward_sizes(dtype, threads):
    rng = np.random.default_rng(0)
    for _ in range(60):
        m, n, k = (int(size) for size in rng.choice([1, 2, 3, 5, 7, 16, 33, 270], 3))
        batch = [(), (), (3,)][rng.integers(3)]
        a, b = laid_out(rng, (*batch, m, k), dtype), laid_out(rng, (*batch, k, n), dtype)
        addend = [None, normal(n, dtype=dtype), normal(m, n, dtype=dtype)][rng.integers(3)]
        wanted = 0.5 * a.astype(np.float64) @ b + (0 if addend is None else addend)
        tolerance = 1e-4 if dtype == "float32" else 1e-12
        np.testing.assert_allclose(product(a, b, addend, 0.5), wanted, rtol=0, atol=tolerance)


def test_nan_and_inf_stay_in_their_own_rows_and_columns():
    a, b = normal(13, 40), normal(40, 21)
    a[12, 39], b[0, 20] = np.nan, np.inf
    np.testing.assert_allclose(product(a, b), np.einsum("ik,kj", a, b), atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_ops_that_use_it(dtype):
    def call(t, x, weight, bias):
        scaled = t.addmm(bias[:70, None], x[0], weight.t(), beta=0.5, alpha=2)
        return t.nn.functional.linear(x, weight, bias), x @ x.mT, scaled

    arrays = normal(3, 70, 65), normal(90, 65), normal(90)
    assert_like_torch(call, *arrays, uses="Mm Addmm Bmm", dtype=dtype)
    assert_like_torch(lambda t, a, b: a @ b, normal(700, 400), normal(400), uses="Mv", dtype=dtype)

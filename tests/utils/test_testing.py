import numpy as np
import pytest
import torch

import tensorlab


@pytest.mark.parametrize("options", [{}, {"check_dtype": False}])
@pytest.mark.parametrize(
    "pair", [(1, 1.0), (1.0, 1 + 1e-8), (2, 3), (np.float32(1), np.float32(1 + 1e-6)), (1j, 1j)]
)
def test_numbers_are_close_when_pytorch_says_so(pair, options):
    def passes(lib):
        try:
            lib.testing.assert_close(*pair, **options)
        except AssertionError:
            return False
        return True

    assert passes(tensorlab) == passes(torch)

import numpy as np
import pytest
import torch

import tensorlab

rng = np.random.default_rng(0)
ARRAYS = [
    np.float32(3),
    np.float32([0.5, -12.25, np.nan]),
    np.float32([1, np.inf, -300]),
    np.float32([1e-6, 2]),
    np.float32([1, 20000]),
    np.float32([0, 0]),
    np.float16([0.1, 7]),
    np.complex64([1 + 2j, -3.5 - 0.25j]),
    np.array([[True, False]]),
    np.arange(-3, 60),
    np.arange(2000, dtype="int16"),
    np.zeros((0, 3), "int64"),
    np.zeros(0, "float32"),
    *(
        rng.normal(size=shape)
        for shape in [(7,), (30,), (2, 3, 2), (40, 50), (9, 2, 100), (600, 2)]
    ),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{array.dtype}{array.shape}")
@pytest.mark.parametrize("options", [{}, {"precision": 1, "linewidth": 40}, {"sci_mode": True}])
def test_text_is_pytorchs(array, options):
    def texts(lib):
        lib.set_printoptions(**options)
        try:
            tensor = lib.tensor(array)
            tracked = lib.nn.Parameter(tensor.to(lib.promote_types(tensor.dtype, lib.float32)))
            return repr(tensor), str(tracked), repr(tracked * 2), repr(tensor.to("meta"))
        finally:
            lib.set_printoptions(profile="default")

    assert texts(tensorlab) == texts(torch)


def test_a_scalar_formats_as_a_number():
    assert f"{tensorlab.tensor(0.25, requires_grad=True):.1%}" == "25.0%"

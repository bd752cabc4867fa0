"""Compares our results with PyTorch's."""

import numpy as np

TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-4, "complex64": 1e-4}


def flatten(value):
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in flatten(item)]
    return [value]


def dtype_name(tensor):
    return str(tensor.dtype).removeprefix("torch.")


def values_of(tensor):
    tensor = tensor.detach().cpu()
    return (tensor.float() if dtype_name(tensor) == "bfloat16" else tensor).numpy(force=True)


def assert_same(ours, theirs, tolerance=None):
    """Tensors, plain values or nests of them agree in dtype, shape and value."""
    for got, want in zip(flatten(ours), flatten(theirs), strict=True):
        if not hasattr(want, "requires_grad"):
            assert got == want
            continue
        assert (dtype_name(got), tuple(got.shape)) == (dtype_name(want), tuple(want.shape))
        if want.dtype.is_floating_point or want.dtype.is_complex:
            close = tolerance or TOLERANCES.get(dtype_name(want), 1e-8)
            np.testing.assert_allclose(values_of(got), values_of(want), rtol=close, atol=close)
        else:
            np.testing.assert_array_equal(values_of(got), values_of(want))

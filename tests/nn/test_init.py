import pytest
import torch

import tensorlab
from tests.support.oracle import assert_same

FILLS = [
    ("uniform_", (5, 4), (-2, 3)),
    ("normal_", (5, 4), (1, 2)),
    ("trunc_normal_", (5, 4), (0, 1, -1, 0.5)),
    ("trunc_normal_", (5, 4), (0, 1, 1, 1.5)),
    ("constant_", (3,), (0.3,)),
    ("ones_", (3,), ()),
    ("zeros_", (3,), ()),
    ("eye_", (3, 5), ()),
    ("dirac_", (6, 2, 3, 4), (2,)),
    ("xavier_uniform_", (5, 4, 2), (2.0,)),
    ("xavier_normal_", (5, 4), ()),
    ("kaiming_uniform_", (5, 4, 3), (0.2,)),
    ("kaiming_normal_", (5, 4, 3), (0, "fan_out", "relu")),
    ("orthogonal_", (3, 2, 4), (1.5,)),
    ("orthogonal_", (6, 3), ()),
    ("sparse_", (6, 3), (0.4,)),
]


@pytest.mark.parametrize(("name", "shape", "args"), FILLS)
def test_fills_a_parameter_with_pytorchs_values(name, shape, args):
    def run(lib):
        lib.manual_seed(1)
        parameter = lib.nn.Parameter(lib.empty(shape))
        assert getattr(lib.nn.init, name)(parameter, *args) is parameter
        assert parameter.grad_fn is None
        return parameter, lib.rand(1)

    assert_same(run(tensorlab), run(torch))


@pytest.mark.parametrize(
    ("name", "shape", "args"), [fill for fill in FILLS if hasattr(torch.nn.init, fill[0][:-1])]
)
def test_the_names_with_no_underscore_warn_and_fill(name, shape, args):
    def run(lib):
        lib.manual_seed(1)
        with pytest.warns(FutureWarning, match=name):
            return getattr(lib.nn.init, name[:-1])(lib.empty(shape), *args)

    assert_same(run(tensorlab), run(torch))


@pytest.mark.parametrize("name", ["conv_transpose2d", "tanh", "relu", "leaky_relu", "selu"])
def test_gains(name):
    assert tensorlab.nn.init.calculate_gain(name) == torch.nn.init.calculate_gain(name)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("xavier_normal_", (), "fewer than 2 dimensions"),
        ("kaiming_normal_", (0, "fan_up"), "fan_in or fan_out"),
        ("eye_", (), "2 dimensions"),
        ("trunc_normal_", (0, 1, 1, -1), "less than b"),
    ],
)
def test_bad_arguments_are_named(name, args, message):
    with pytest.raises(ValueError, match=message):
        getattr(tensorlab.nn.init, name)(tensorlab.empty(3), *args)

import numpy as np
import pytest

from tests.support.kernels import assert_like_torch, normal

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {"weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("AdamW", {}),
    ("Adamax", {"weight_decay": 0.1}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"betas": (0.9, 0.9), "weight_decay": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True}),
    ("Adagrad", {"lr_decay": 0.1}),
    ("Adadelta", {"maximize": True}),
    ("ASGD", {"t0": 2}),
    ("Rprop", {}),
]


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_several_steps_agree_with_pytorch(name, options):
    def train(t, *parameters):
        optimizer = getattr(t.optim, name)(parameters, lr=0.05, **options)
        for step in range(8):
            for parameter in parameters:
                parameter.grad = t.from_numpy(np.asarray(normal(*parameter.shape, seed=step + 1)))
            optimizer.step()
        return parameters

    arrays = normal(70, 33), normal(9, 40).T, normal(3), np.array(normal()), normal(0, 2)
    assert_like_torch(
        train, *arrays, uses=f"{name.removesuffix('W').title()}Update", backward=False
    )

"""An update is decided once for its tensors' layouts, and must notice when they change."""

import pytest
import torch

import tensorlab


def test_gradients_that_change_their_layout_or_go_missing():
    def train(lib):
        weights = [lib.arange(4096.0).view(64, 64).sin().requires_grad_() for _ in range(3)]
        optimizer = lib.optim.Adam(weights, lr=0.1)
        for step in range(12):
            grad = (lib.arange(4096.0) * (step + 1)).cos().view(64, 64)
            weights[0].grad = grad
            weights[1].grad = grad.t() if step % 4 == 3 else grad
            weights[2].grad = None if step % 5 == 4 else grad[0].expand(64, 64)
            optimizer.step()
        return torch.tensor(lib.stack(weights).tolist())

    torch.testing.assert_close(train(tensorlab), train(torch), rtol=1e-4, atol=1e-4)


def test_a_parameter_that_changes_shape_after_many_steps_is_refused():
    weight = tensorlab.ones(64, 64, requires_grad=True)
    optimizer = tensorlab.optim.Adam([weight])
    for _ in range(4):
        weight.grad = tensorlab.ones(64, 64)
        optimizer.step()
    weight.data = tensorlab.ones(128, 64)
    weight.grad = tensorlab.ones(128, 64)
    with pytest.raises(RuntimeError, match="make a new optimizer"):
        optimizer.step()

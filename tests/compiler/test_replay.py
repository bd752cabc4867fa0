"""A backward kernel that is launched from memory gives PyTorch's gradients, and keeps no tensor."""

import weakref

import pytest
import torch

import tensorlab
from tensorlab.compiler import _replay

CHAINS = {
    "gelu": lambda x, y, n: 0.5 * x * (1 + (0.8 * (x + n * x * x * y)).tanh()),
    "mean": lambda x, y, n: ((x - y) ** n * x).mean(0),
    "broadcast": lambda x, y, n: (x * y[0] + n).exp() * x,
    "passed on": lambda x, y, n: (x * n).sin() * 2 + y,
    "detached": lambda x, y, n: (x * y.detach() + n) * x,
}
# The number, whether the operands are one tensor, and whether they are transposed.
TURNS = [(2.0, True, False), (2.0, False, False), (3.0, False, False), (2.0, False, True)]


def gradients(lib, chain, device, seed, number, is_same, is_transposed):
    x, y = ((lib.arange(16.0) + seed + at).sin().view(4, 4).to(device) for at in (0, 20))
    x, y = x.requires_grad_(), y.requires_grad_()
    a, b = (each.t() if is_transposed else each for each in (x, x if is_same else y))
    result = chain(a, b, number)
    result.backward(lib.arange(4.0, device=device).add(seed).cos().expand_as(result))
    return torch.tensor([each.grad.tolist() for each in (x, y) if each.grad is not None])


@pytest.mark.parametrize("name", CHAINS)
def test_new_values_numbers_and_layouts(name, gpus):
    compiled = tensorlab.compile(CHAINS[name])  # On a GPU, every chain stays fused.
    for seed, turn in enumerate(TURNS * 3):
        expected = gradients(torch, CHAINS[name], "cpu", seed, *turn)
        torch.testing.assert_close(gradients(tensorlab, compiled, "cuda", seed, *turn), expected)


def test_a_later_pass_defers_nothing_and_no_array_is_kept(gpus, monkeypatch):
    compiled = tensorlab.compile(lambda x: (x * 3).sin() * x)
    x = tensorlab.ones(5, device="cuda", requires_grad=True)
    compiled(x).sum().backward()
    monkeypatch.delattr(_replay, "_Witness")
    compiled(x).sum().backward()
    array = weakref.ref(x._data)
    del x
    assert array() is None

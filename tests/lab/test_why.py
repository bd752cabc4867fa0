import sys

import pytest

import tensorlab as torch
from tensorlab import lab


@pytest.fixture(autouse=True)
def recording():
    with lab.record(simulate=2, check_values=True):
        yield


def here(offset=0):
    return f"test_why.py:{sys._getframe(1).f_lineno + offset}"


def test_it_tells_where_a_tensor_was_made_and_moved():
    x = torch.zeros(3)
    x = x.to("cuda:1")
    assert f"made on cpu by zeros at {here(-2)}, moved to cuda:1 at {here(-1)}" in lab.why(x)
    assert repr(lab.why(x)).startswith("`x`: float32 [3] on cuda:1, 12 bytes\n")


def test_it_names_aliases_views_and_graphs_that_hold_it():
    x = torch.ones(4, device="cuda")
    cache, half = {"x": x}, x[:2]
    loss = (x * torch.ones(4, device="cuda", requires_grad=True)).sum()
    text = lab.why(x)
    assert "`x`, `cache['x']`; `half`, in the same 16 bytes" in text
    assert f"MulBackward0 from {here(-3)}, saved for backward in the graph of `loss`" in text
    loss.backward()
    assert "MulBackward0" not in lab.why(x)
    del cache, half


def test_it_tells_each_reason_for_a_missing_gradient():
    used, cut, unused = (torch.ones(2, requires_grad=True) for _ in range(3))
    assert "no backward pass has run" in lab.why(used)
    constant = (cut * 2).detach()
    product = used * constant
    product.sum().backward()
    assert f"detach at {here(-3)} cuts it off" in lab.why(cut)
    assert f"detach took it out of the graph at {here(-4)}" in lab.why(constant)
    assert "does not depend on it" in lab.why(unused)
    assert "not a leaf" in lab.why(product)
    assert "norm 2.828" in lab.why(used)
    used.grad = None
    assert "cleared" in lab.why(used)
    assert "int64 cannot have one" in lab.why(torch.arange(2))


def test_it_finds_the_node_that_zeroed_a_gradient():
    w = torch.ones(3, requires_grad=True)
    dead = (w - 5).relu()
    (dead * 3).sum().backward()
    assert f"all zero. ReluBackward0, from {here(-2)}" in lab.why(w)


def test_it_finds_the_source_of_a_bad_gradient():
    w = torch.tensor([0.0, 1.0], requires_grad=True)
    root = w.sqrt()
    root.sum().backward()
    assert "1 of 2 are inf" in lab.why(w) and f"in the backward of {here(-2)}" in lab.why(w)


def test_it_refuses_what_is_no_tensor():
    with pytest.raises(TypeError, match="expected a tensor, got list"):
        lab.why([1])

"""Seeded random programs of views, writes and backward passes."""

import random

import numpy as np
import pytest
import torch

import tensorlab
from tests.support.oracle import assert_same

VIEWS = [
    lambda v, r: v.t(),
    lambda v, r: v[r.randrange(v.shape[0]) :: r.choice([1, 2]), r.randrange(v.shape[1]) :],
    lambda v, r: v[r.randrange(v.shape[0])].unsqueeze(r.randrange(2)),
    lambda v, r: v.diagonal()[None],
    lambda v, r: v.reshape(r.choice([(1, -1), (-1, 1)])),
    lambda v, r: v.clone(),
]
WRITES = [
    lambda v, o: v.mul_(o),
    lambda v, o: v.add_(o, alpha=0.5),
    lambda v, o: v.copy_(o),
    lambda v, o: v.sin_(),
    lambda v, o: v.addcmul_(o, o),
    lambda v, o: v.fill_(0.3),
    lambda v, o: v.masked_fill_(o > 0, 0.7),
    lambda v, o: v.__setitem__(([0], slice(None)), o[:1]),
    lambda v, o: v.__setitem__((slice(None), 0), o[:, 0]),
]


def program(lib, seed):
    r = random.Random(seed)
    x = lib.from_numpy(np.random.default_rng(seed).normal(size=(4, 4)) / 2).requires_grad_()
    views = [x @ x, lib.ones(4, 4, dtype=lib.float64)]
    for _ in range(10):
        view = r.choice(views)
        if r.random() < 0.5:
            views.append(r.choice(VIEWS)(view, r))
        else:
            source = r.choice([x, *views]).flatten().repeat(16)
            if lib is torch:  # Until asked, it can take a stale view for a leaf and refuse.
                _ = view.grad_fn
            r.choice(WRITES)(view, source[: view.numel()].view(view.shape))
    loss = x.sum() ** 2 + sum((view * view).sum() * (n + 1) for n, view in enumerate(views))
    (first,) = lib.autograd.grad(loss, x, create_graph=True)
    (first * first).sum().backward()
    return views, [view.requires_grad for view in views], first, x.grad


@pytest.mark.parametrize("count", [200, pytest.param(3000, marks=pytest.mark.full)])
def test_random_programs_agree_with_pytorch(count):
    for seed in range(count):
        assert_same(program(tensorlab, seed), program(torch, seed), 1e-7)


def test_a_failed_write_changes_nothing():
    x = tensorlab.ones(2, dtype=tensorlab.int64)
    for bad in (0.5, tensorlab.ones(3, 2, dtype=tensorlab.int64)):
        with pytest.raises(RuntimeError):
            x.add_(bad)
    assert (x.tolist(), x._version) == ([1, 1], 0)


def test_a_write_to_an_expanded_tensor_is_refused():
    with pytest.raises(RuntimeError, match="single memory location"):
        tensorlab.ones(1).expand(3).add_(1)


def test_out_is_resized_and_returned():
    out = tensorlab.empty(0, dtype=tensorlab.float64)
    assert tensorlab.add(tensorlab.ones(2), 2, out=out) is out
    assert (out.tolist(), out.dtype) == ([3, 3], tensorlab.float64)


@pytest.mark.parametrize("writes_view", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.resize_(2, 3),
        lambda x: x.resize_(2),
        lambda x: x.resize_(3, 3)[2].zero_(),
        lambda x: x.set_(tensorlab.ones(6, dtype=x.dtype)),
        lambda x: setattr(x, "data", tensorlab.ones(2, 4, dtype=x.dtype)),
    ],
)
def test_a_view_that_is_older_than_its_bases_shape_or_memory(change, writes_view):
    def program(weight):
        base = tensorlab.arange(6.0, dtype=weight.dtype)
        view = base[1:3]
        change(base)
        view.mul_(weight) if writes_view else base.mul_(weight.sum())
        return (view * view).sum() + base.sum() * 7

    weight = tensorlab.tensor([2.0, 3.0], dtype=tensorlab.float64, requires_grad=True)
    assert tensorlab.autograd.gradcheck(program, (weight,))

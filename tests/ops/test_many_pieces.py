"""Joins of many pieces are decided once if the pieces are alike, and must agree with PyTorch's."""

import pytest
import torch

import tensorlab

PIECES = {
    "rows": lambda x: list(x.unbind()),
    "columns": lambda x: list(x.t().unbind()),
    "matrices": lambda x: list(x.split(1)),
    "numbers": lambda x: list(x[:, 0].unbind()),
    "bfloat16": lambda x: list(x.bfloat16().unbind()),
    "one of another dtype": lambda x: [*x[:20], x[0].int(), *x[20:]],
    "one strided": lambda x: [*x[:20], x[:, 0], *x[20:]],
}


@pytest.mark.parametrize("join", ["cat", "stack"])
@pytest.mark.parametrize("pieces", PIECES)
def test_repeated_joins(join, pieces):
    def joined(lib, turn):
        parts = PIECES[pieces](lib.arange(1600.0).view(40, 40) + turn)[: 40 - turn // 3]
        result = getattr(lib, join if parts[0].ndim else "stack")(parts)
        return result.add_(1).tolist(), str(result.dtype).partition(".")[2], result.stride()

    for turn in range(6):
        assert joined(tensorlab, turn) == joined(torch, turn)


def test_views_of_a_base_that_has_since_come_to_need_a_gradient():
    for _ in range(3):
        base, weight = tensorlab.ones(40, 2), tensorlab.tensor(3.0, requires_grad=True)
        rows = [base[at] for at in range(40)]
        assert not tensorlab.stack(rows).requires_grad
        base.mul_(weight)
        tensorlab.stack(rows).sum().backward()
        assert weight.grad.item() == 80

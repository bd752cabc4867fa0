"""What the op table cannot say of the arithmetic: errors, saved tensors, layouts and syncs."""

import gc
import math
import pickle
import weakref

import numpy as np
import pytest
import torch

import tensorlab
from tensorlab import lab
from tests.support.oracle import assert_same

BAD_INPUT = {
    "bool minus": lambda t: t.ones(2).bool() - 1,
    "bool negation": lambda t: -t.ones(2).bool(),
    "float alpha for integers": lambda t: t.add(t.ones(2).long(), 1, alpha=0.5),
    "negative integer power": lambda t: t.ones(2).long() ** -1,
    "integer division by zero": lambda t: t.ones(2).long() // 0,
    "rounding mode": lambda t: t.div(t.ones(2), 2, rounding_mode="up"),
    "number for a tensor": lambda t: t.maximum(t.ones(2), 0),
    "string operand": lambda t: t.ones(2) + "1",
    "bits of floats": lambda t: t.ones(2) & t.ones(2),
    "float condition": lambda t: t.where(t.ones(2), 1, 0),
    "fill out of range": lambda t: t.ones(2).half().masked_fill(t.ones(2).bool(), -1e9),
    "clamp with no limit": lambda t: t.ones(2).clamp(),
    "in place narrows": lambda t: t.ones(2).long().div_(2),
    "mean of integers": lambda t: t.ones(2).long().mean(),
    "dim out of range": lambda t: t.ones(2).sum(1),
    "repeated dim": lambda t: t.ones(2, 2).sum((0, 0)),
    "max of nothing": lambda t: t.ones(0).max(),
    "max along nothing": lambda t: t.ones(2, 0).max(1),
    "inner sizes": lambda t: t.ones(2, 3) @ t.ones(2, 3),
    "mixed product": lambda t: t.ones(2, 2) @ t.ones(2, 2).double(),
    "out of another dtype": lambda t: t.mm(t.ones(2, 2), t.ones(2, 2), out=t.ones(2, 2).double()),
    "einsum sizes": lambda t: t.einsum("ij,jk", t.ones(2, 3), t.ones(2, 3)),
    "einsum output": lambda t: t.einsum("ij->k", t.ones(2, 3)),
    "einsum letters": lambda t: t.einsum("i1", t.ones(2, 3)),
    "not square": lambda t: t.linalg.inv(t.ones(2, 3)),
    "negative weights": lambda t: t.cov(t.ones(2, 2), fweights=t.tensor([1, -1])),
    "no samples": lambda t: t.fft.fft(t.ones(4), 0),
    "fft norm": lambda t: t.fft.fft(t.ones(4), norm="none"),
}


@pytest.mark.parametrize("call", BAD_INPUT.values(), ids=BAD_INPUT)
def test_bad_input_raises_what_pytorch_does(call):
    with pytest.raises(Exception) as theirs:
        call(torch)
    with pytest.raises(theirs.type):
        call(tensorlab)


@pytest.mark.parametrize("name", ["inv", "cholesky", "lu_factor"])
@pytest.mark.parametrize("count", [2, 5])  # By the library, and column by column.
def test_a_singular_matrix_is_named(name, count):
    def batch(lib):
        matrices = lib.eye(3).repeat(count, 1, 1)
        matrices[1, 2, 2] = 0
        return matrices

    with pytest.raises(tensorlab.linalg.LinAlgError, match="Batch element 1"):
        getattr(tensorlab.linalg, name)(batch(tensorlab))
    assert_same(*[getattr(lib.linalg, f"{name}_ex")(batch(lib)).info for lib in (tensorlab, torch)])


def test_a_matrix_of_nans_fails_as_ours():
    with pytest.raises(tensorlab.linalg.LinAlgError, match="non-finite"):
        tensorlab.linalg.svd(tensorlab.full((2, 2), math.nan))


@pytest.mark.parametrize("pivots", [[0, 1], [3, 2], [-1, 2], [1, -2]])
@pytest.mark.parametrize("name", ["lu_solve", "ldl_solve"])
def test_made_up_pivots_are_refused(name, pivots):
    identity = tensorlab.eye(2)
    with pytest.raises(RuntimeError, match="pivot"):
        getattr(tensorlab.linalg, name)(identity, tensorlab.tensor(pivots).int(), identity)


def test_a_loss_on_a_free_phase_is_refused():
    a = tensorlab.tensor([[2, 1j], [-1j, 3]], requires_grad=True)
    with pytest.raises(RuntimeError, match="ill-defined"):
        (tensorlab.linalg.eigh(a).eigenvectors * (1 + 2j)).real.sum().backward()


NODES = {
    "arithmetic": lambda x: [x + 1, x - x, 1 - x, x * x, x / 2, -x, x**2, x**x, 2**x],
    "functions": lambda x: [x.exp(), x.log(), x.tanh(), x.relu(), x.abs(), x.clamp(0, 1)],
    "reductions": lambda x: [x.sum(), x.sum(0), x.mean(), x.mean(0), x.max(), x.max(0)[0], x.std()],
    "products": lambda x: [x @ x, x @ x[0], x[None] @ x, x.addmm(x, x), x[None].bmm(x[None])],
    "linalg": lambda x: [x.norm(), x.det(), x.cumsum(0), x.logsumexp(0)],
}


@pytest.mark.parametrize("results", NODES.values(), ids=NODES)
def test_nodes_have_pytorchs_names(results):
    def names(lib):
        return [type(each.grad_fn).__name__ for each in results(lib.ones(2, 2).requires_grad_())]

    assert names(tensorlab) == names(torch)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2,
        lambda x: x.relu(),
        lambda x: x.sum(0),
        lambda x: x.max(0).values,
        lambda x: x @ tensorlab.ones(2, 2),
    ],
)
def test_an_input_that_the_gradient_does_not_need_is_freed(function):
    gc.disable()
    try:
        x = tensorlab.ones(2, 2, requires_grad=True) + 1
        memory = weakref.ref(x._storage.owner)
        result = function(x)
        del x
        assert result.requires_grad
        assert memory() is None
    finally:
        gc.enable()


def test_a_transposed_operand_gets_its_gradient_in_its_own_layout():
    weight = tensorlab.ones(4, 3, requires_grad=True)
    loss = tensorlab.addmm(tensorlab.ones(4), tensorlab.ones(2, 3), weight.t()).sum()
    assert tensorlab.autograd.grad(loss, weight)[0].is_contiguous()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_accumulate_in_float32(dtype):
    ones = tensorlab.ones(4096, 2, dtype=getattr(tensorlab, dtype))
    totals = [ones.sum(0)[0], ones.cumsum(0)[-1, 0], (ones.t() @ ones)[0, 0]]
    assert [total.item() for total in totals] == [4096] * 3
    assert (ones * 256).norm(dim=0)[0].item() == 256 * 64


def test_a_long_float32_reduction_does_not_drift():
    tenths = tensorlab.full((200_000, 2), 0.1)
    assert tenths.sum(0)[0].item() == pytest.approx(20_000, rel=1e-5)
    assert tenths.norm(dim=0)[0].item() == pytest.approx(0.1 * math.sqrt(200_000), rel=1e-5)
    assert tenths.logsumexp(0)[0].item() == pytest.approx(0.1 + math.log(200_000), rel=1e-5)


def test_operators_defer_to_other_types():
    class Mine:
        def __radd__(self, other):
            return "mine"

    x = tensorlab.ones(2)
    assert x + Mine() == "mine"
    assert (x == None) is False  # noqa: E711
    assert (x * np.array([2.0, 3.0])).tolist() == [2, 3]
    assert (np.float32(2) * x).dtype is tensorlab.float32


def test_out_is_filled_and_returned():
    values, indices = tensorlab.empty(0), tensorlab.empty(0, dtype=tensorlab.int64)
    result = tensorlab.max(tensorlab.tensor([[1.0, 5], [7, 2]]), 1, out=(values, indices))
    assert result.values is values
    assert (values.tolist(), indices.tolist()) == ([5, 7], [1, 0])


def test_functions_survive_pickling():
    for function in (tensorlab.tanh, tensorlab.mul, tensorlab.relu_, tensorlab.fft.rfft2):
        assert pickle.loads(pickle.dumps(function)) is function


def test_only_a_check_for_errors_waits_for_the_gpu(gpus):
    a = tensorlab.eye(3, device="cuda:1", requires_grad=True)
    with lab.record() as run:
        (a.cumprod(0).prod() + a.std() + a.norm() + tensorlab.linalg.inv_ex(a)[0].max()).backward()
    assert run.summary()["syncs"] == run.summary()["transfers"] == []
    with lab.record() as run:
        tensorlab.linalg.inv(a)
    assert [row["count"] for row in run.summary()["syncs"]] == [1]

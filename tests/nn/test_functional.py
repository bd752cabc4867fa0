"""What the op table cannot see: blocks, randomness, memory, graphs and errors."""

import math

import pytest
import torch

import tensorlab
from tensorlab._ops.nn import attention_kernel, convolution_kernel
from tensorlab.nn import functional as F
from tests.ops.table.case import Case, T
from tests.ops.table.nn_models import attention
from tests.support.oracle import assert_same


def seeded_attention(lib, *args, **kwargs):
    lib.manual_seed(4)
    return attention(lib, *args, **kwargs), lib.rand(2)


@pytest.mark.parametrize("scores_at_once", [1, 15, 70, 100, 1000])
@pytest.mark.parametrize("masking", [{"is_causal": True}, {"attn_mask": T(3, 1, 6)}])
def test_attention_in_any_blocks_draws_pytorchs_dropout(monkeypatch, scores_at_once, masking):
    monkeypatch.setattr(attention_kernel, "BLOCK_SCORES", scores_at_once)
    inputs = T(2, 3, 5, 4), T(2, 3, 6, 4), T(2, 3, 6, 2)
    case = Case("attention", *inputs, dropout_p=0.3, call=seeded_attention, **masking)
    assert_same(case.run(tensorlab, "float64")[0], case.run(torch, "float64")[0])
    for orders in (1, 2):
        assert_same(
            *[case.derivatives(lib, "float64", orders=orders) for lib in (tensorlab, torch)]
        )


def test_attention_on_a_gpu_redraws_the_mask_that_it_used(gpus, monkeypatch):
    monkeypatch.setattr(attention_kernel, "BLOCK_SCORES", 15)
    query = tensorlab.randn(1, 1, 5, 5, device="cuda")
    value = tensorlab.eye(5, device="cuda").view(query.shape).requires_grad_()
    weights = F.scaled_dot_product_attention(query, query, value, dropout_p=0.5)
    tensorlab.rand(7, device="cuda")
    for create_graph in (True, False):
        (grad,) = tensorlab.autograd.grad(weights, value, value.detach(), create_graph=create_graph)
        assert_same(grad, weights.mT)


def test_convolution_in_several_batches(monkeypatch):
    monkeypatch.setattr(convolution_kernel, "_SCRATCH", 150)
    case = Case("conv1d", T(5, 4, 7), T(6, 2, 3), T(6), groups=2)
    assert_same(case.run(tensorlab, "float64")[0], case.run(torch, "float64")[0])
    assert_same(case.derivatives(tensorlab, "float64"), case.derivatives(torch, "float64"))


def held_by(function, *shapes):
    """The bytes that a call leaves allocated, its result included."""
    inputs = [tensorlab.randn(shape, device="cuda", requires_grad=True) for shape in shapes]
    before = tensorlab.cuda.memory_allocated()
    result = function(*inputs)
    assert result.requires_grad
    return tensorlab.cuda.memory_allocated() - before


def test_what_is_held_for_backward(gpus):
    floats, heads = 4 * 128 * 128, (1, 2, 512, 16)
    assert held_by(F.dropout, (128, 128)) == floats + floats // 4
    assert held_by(lambda x: F.leaky_relu_(x + 1), (128, 128)) == floats
    assert held_by(lambda x: x.softmax(1), (128, 128)) == floats
    assert held_by(lambda x: F.layer_norm(x, (128,)), (128, 128)) == floats + 2 * 4 * 128
    assert held_by(lambda x: F.max_pool2d(x, 2), (1, 1, 256, 256)) == 3 * floats
    attended = held_by(lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1), heads)
    assert attended == 4 * math.prod(heads) + 4 * math.prod(heads[:3])


def test_chunked_cross_entropy_holds_no_scores(gpus):
    target = tensorlab.zeros(256, dtype=tensorlab.int64, device="cuda")

    def held(options):
        def loss(input, weight):
            return F.linear_cross_entropy(input, weight, target, options=options)

        return held_by(loss, (256, 4), (1024, 4))

    assert held(tensorlab.nn.LinearCrossEntropyOptions()) < held(None) / 20


NODES = [
    lambda f, x: f.conv2d(x, x),
    lambda f, x: f.max_pool2d(x, 2),
    lambda f, x: f.avg_pool2d(x, 2),
    lambda f, x: f.adaptive_avg_pool2d(x, 2),
    lambda f, x: f.layer_norm(x, (4,)),
    lambda f, x: f.group_norm(x, 2),
    lambda f, x: f.batch_norm(x, None, None, training=True),
    lambda f, x: f.gelu(x),
    lambda f, x: f.softmax(x, 1),
    lambda f, x: f.mse_loss(x, x),
    lambda f, x: f.pad(x, (1, 1)),
    lambda f, x: f.pad(x, (1, 1, 1, 1), "reflect"),
    lambda f, x: f.interpolate(x, 5, mode="bilinear"),
    lambda f, x: f.linear(x[0, 0], x[0, 0], x[0, 0, 0]),
    lambda f, x: f.cross_entropy(x[0, 0], x[0, 0].argmax(1)),
    lambda f, x: f.cross_entropy(x, x.argmax(1)),
    lambda f, x: f.embedding(x.argmax(1), x[0, 0]),
]


@pytest.mark.parametrize("call", NODES)
def test_nodes_have_pytorchs_names(call):
    ours, theirs = (
        call(lib.nn.functional, lib.ones(2, 2, 4, 4, requires_grad=True)).grad_fn.name()
        for lib in (tensorlab, torch)
    )
    assert ours == theirs


WRITERS = "relu relu6 elu selu celu leaky_relu rrelu silu mish hardtanh hardswish hardsigmoid"


@pytest.mark.parametrize("name", [*WRITERS.split(), "dropout"])
def test_in_place_forms_write_to_their_input_and_keep_its_gradient(name):
    def run(lib):
        lib.manual_seed(0)
        leaf = lib.linspace(-7, 7, 12, requires_grad=True)
        written = leaf * 1
        assert getattr(lib.nn.functional, name)(written, inplace=True) is written
        written.square().sum().backward()
        return written, leaf.grad

    assert_same(run(tensorlab), run(torch))


def test_random_slopes_stay_within_their_bounds():
    x = tensorlab.full((200,), -1.0, requires_grad=True)
    result = F.rrelu(x, 0.1, 0.3, training=True)
    result.sum().backward()
    assert 0.1 <= x.grad.min().item() < 0.15 < 0.25 < x.grad.max().item() <= 0.3
    assert_same(result, -x.grad)


@pytest.mark.parametrize("hard", [False, True])
def test_gumbel_softmax(hard):
    def call(lib, logits):
        lib.manual_seed(0)
        return lib.nn.functional.gumbel_softmax(logits, 0.7, hard)

    case = Case("gumbel_softmax", T(3, 4), call=call)
    assert_same(case.run(tensorlab, "float64")[0], case.run(torch, "float64")[0])
    assert_same(case.derivatives(tensorlab, "float64"), case.derivatives(torch, "float64"))


@pytest.mark.parametrize(
    "call",
    [
        lambda f, x: f.max_pool1d(x[None], 2, 1, 1, return_indices=True),
        lambda f, x: f.adaptive_avg_pool1d(x[None], 4),
        lambda f, x: f.softplus(x),
        lambda f, x: f.logsigmoid(x),
        lambda f, x: f.softmax(x[:4], 0),
        lambda f, x: f.softshrink(x),
        lambda f, x: f.nll_loss(x[None], x.new_full((1,), -100).long(), reduction="sum"),
    ],
)
def test_extreme_values(call):
    values = [-math.inf, -math.inf, -200, 200, 1, math.inf, math.nan]
    assert_same(*[call(lib.nn.functional, lib.tensor(values)) for lib in (tensorlab, torch)])


def ones(*shape):
    return tensorlab.ones(shape)


BAD_CALLS = [
    (lambda: F.cross_entropy(ones(2, 3), tensorlab.tensor([0, 3])), IndexError, "Target 3 is out"),
    (
        lambda: F.cross_entropy(ones(2, 3), tensorlab.tensor([0, -1])),
        IndexError,
        "Target -1 is out",
    ),
    (lambda: F.cross_entropy(ones(2, 3), ones(2)), RuntimeError, r"\.long\(\)"),
    (lambda: F.cross_entropy(ones(2, 3), ones(4).long()), ValueError, "batch_size"),
    (lambda: F.cross_entropy(ones(2, 3), ones(2, 1).long()), RuntimeError, "multi-target"),
    (lambda: F.mse_loss(ones(2), ones(2), reduction="all"), ValueError, "not a valid value"),
    (lambda: F.mse_loss(ones(2), [1, 1]), TypeError, "must be Tensor"),
    (lambda: F.binary_cross_entropy(ones(2) * 2, ones(2)), RuntimeError, "between 0 and 1"),
    (lambda: F.gaussian_nll_loss(ones(2), ones(2), -ones(2)), ValueError, "negative"),
    (lambda: F.ctc_loss(ones(2, 1, 3), ones(1, 1).long(), [3], [1]), RuntimeError, "input_lengths"),
    (lambda: F.embedding(tensorlab.tensor([3]), ones(3, 2)), IndexError, "has 3 rows"),
    (lambda: F.embedding(ones(1), ones(3, 2)), RuntimeError, "Long, Int"),
    (lambda: F.embedding(ones(1).long(), ones(3, 2), sparse=True), NotImplementedError, "sparse"),
    (
        lambda: F.embedding_bag(ones(2).long(), ones(3, 2), ones(1).long()),
        RuntimeError,
        "start at 0",
    ),
    (lambda: F.conv2d(ones(1, 3, 5, 5), ones(2, 4, 3, 3)), RuntimeError, "have 4 channels"),
    (lambda: F.conv2d(ones(1, 3, 2, 5), ones(2, 3, 3, 3)), RuntimeError, "Kernel size"),
    (lambda: F.conv1d(ones(1, 3, 5).double(), ones(2, 3, 3)), RuntimeError, "same dtype"),
    (lambda: F.max_pool2d(ones(1, 1, 1), 2), RuntimeError, "too small"),
    (lambda: F.batch_norm(ones(1, 3), None, None, training=True), ValueError, "more than 1 value"),
    (lambda: F.batch_norm(ones(2, 3), ones(4), ones(4)), RuntimeError, "running_mean"),
    (lambda: F.layer_norm(ones(2, 3), (2,)), RuntimeError, "normalized_shape"),
    (lambda: F.softmax(ones(2).long(), 0), NotImplementedError, r"\.float\(\)"),
    (lambda: F.pad(ones(2).byte(), (1, 1), value=300), RuntimeError, "without overflow"),
    (lambda: F.dropout(ones(2), 1.5), ValueError, "between 0 and 1"),
    (lambda: F.pad(ones(1, 2), (2, 0), "reflect"), RuntimeError, "does not fit"),
    (lambda: F.interpolate(ones(1, 1, 2), 3, mode="bilinear"), NotImplementedError, "3D input"),
    (lambda: F.scaled_dot_product_attention(*[ones(2, 3)] * 4), RuntimeError, "broadcast"),
    (lambda: tensorlab.nn.LSTM(3, 2)(ones(4, 1, 5)), RuntimeError, "Expected 3, got 5"),
    (lambda: tensorlab.nn.GRU(3, 2)(ones(4, 1, 3), ones(1, 2, 2)), RuntimeError, "hidden size"),
    (lambda: tensorlab.nn.BatchNorm2d(3)(ones(4, 3)), ValueError, "expected 4D input"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("loss", [F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss])
def test_a_broadcast_target_is_pointed_out(loss):
    with pytest.warns(UserWarning, match="different to the input size") as caught:
        assert loss(ones(3, 1), ones(3), reduction="none").shape == (3, 3)
    assert caught[0].filename == __file__


TOP_LEVEL_LOSSES = {
    "binary_cross_entropy_with_logits": lambda a, b, sign: (a, b.sigmoid(), b.exp(), b[0].abs()),
    "cosine_embedding_loss": lambda a, b, sign: (a, b, sign, 0.1),
    "ctc_loss": lambda a, b, sign: (a.log_softmax(1)[:, None], sign[:1].long(), [3], [1], 2),
    "hinge_embedding_loss": lambda a, b, sign: (a[:, 0], sign, 2.0),
    "kl_div": lambda a, b, sign: (a, b.softmax(1)),
    "margin_ranking_loss": lambda a, b, sign: (a[:, 0], b[:, 0], sign, 0.5),
    "poisson_nll_loss": lambda a, b, sign: (a.exp(), b.exp(), False, True, 0.01),
    "triplet_margin_loss": lambda a, b, sign: (a, b, a * b, 2.0, 1.0, 0.01, True),
}


@pytest.mark.parametrize("reduction", [0, 1, 2])
@pytest.mark.parametrize("name", TOP_LEVEL_LOSSES)
def test_top_level_losses_number_their_reduction(name, reduction):
    def run(lib):
        lib.manual_seed(0)
        args = TOP_LEVEL_LOSSES[name](lib.randn(3, 4), lib.randn(3, 4), lib.tensor([1.0, -1, 1]))
        return getattr(lib, name)(*args, reduction)

    assert_same(run(tensorlab), run(torch))

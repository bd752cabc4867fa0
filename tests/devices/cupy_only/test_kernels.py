"""Each of our own kernels at awkward sizes, forward and backward, against PyTorch."""

import re
from pathlib import Path

import cupy
import numpy as np
import pytest

import tensorlab
from tensorlab._backends.cpu import HOST
from tensorlab._backends.cuda import kernels
from tensorlab._backends.cuda.kernels import attention, convolution, launching
from tensorlab._ops.random.sources import Counter
from tests.ops.table.case import Case, Fixed, T
from tests.support.oracle import assert_same

torch = pytest.importorskip("torch")

SOURCES = sorted(Path(kernels.__file__).parent.glob("*.cu"))
NARROW_AND_WIDE = [
    pytest.param(d, marks=pytest.mark.full) for d in ("float64", "float16", "bfloat16")
]


def F(name, *args, **kwargs):
    return Case(f"nn.functional.{name}", *args, **kwargs)


def classes(count, *shape):
    return Fixed(np.arange(np.prod(shape)).reshape(shape) * 7 % count)


def with_running_statistics(training):
    def call(lib, x, weight, bias):
        both = lib.ones(x.shape[1], 2, dtype=x.dtype, device=x.device)
        mean, variance = both.unbind(1) if training == "strided" else both.T.contiguous()
        result = lib.nn.functional.batch_norm(x, mean, variance, weight, bias, bool(training), 0.3)
        return result, mean, variance

    return call


def weighted_loss(lib, scores, target, reduction):
    weight = lib.arange(1, scores.shape[1] + 1).to(scores) / 4
    return lib.nn.functional.cross_entropy(scores, target, weight, None, 2, reduction=reduction)


def masked_attention(lib, q, k, v, mask):
    if mask.dtype != lib.bool:
        mask = mask.to(q.dtype)
    return lib.nn.functional.scaled_dot_product_attention(q, k, v, mask)


def dropped(lib, x):
    """Whichever elements are dropped, twice the rest is what remains."""
    result = lib.nn.functional.dropout(x, 0.5)
    assert 0.4 < (result == 0).float().mean().item() < 0.6
    return lib.where(result == 0, 2 * x, result)


def interleaved_attention(lib, packed):
    """As a GPT has it: no one stride leads through the heads of all samples."""
    q, k, v = packed.permute(2, 0, 3, 1, 4)
    return lib.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)


def lstm(lib, x, h, c, *weights):
    layer = lib.nn.LSTM(4, 5, bias=len(weights) == 8, bidirectional=True)
    named = dict(zip(layer.state_dict(), weights, strict=True))
    output, states = lib.func.functional_call(layer, named, (x, (h, c)))
    return output, *states


def strided_products(lib, a, b):
    """Transposed, with gaps between rows or elements, and with one matrix for a whole stack."""
    shared = b[:1].expand(3, 5, 6)
    pairs = (a.mT, b), (a[..., :5], b), (a[:, :2], b.mT), (a[:, :, ::2].mT, shared)
    return tuple(lib.bmm(*pair) for pair in (*pairs, (a[:, :1, :5], b[..., :1])))


def small(*shape):
    return T(*shape, low=-1, high=1)


HIDDEN = np.arange(35).reshape(5, 7) % 3 > 0
HIDDEN[1] = False  # This query sees no key.
LSTM_STATES = small(3, 2, 4), small(2, 2, 5), small(2, 2, 5)
LSTM_WEIGHTS = small(20, 4), small(20, 5), small(20), small(20)
QKV = small(2, 3, 5, 4), small(2, 3, 7, 4), small(2, 3, 7, 3)

# Lengths lie on each side of a warp, of a block, and of the switch from a thread to a block a row.
CASES = [
    *[F(op, T(3, n), -1) for op in ("softmax", "log_softmax") for n in (1, 9, 33, 257, 4099)],
    F("softmax", T(2, 11, 3), 1),
    F("log_softmax", T(2, 11, 35), 1),
    F("softmax", T(3, 40, transform=lambda a: np.where(a > 0, a * 1e3, -np.inf)), 1),
    F("cross_entropy", T(1, 1), classes(1, 1)),
    F("cross_entropy", T(5), Fixed(3)),
    F("cross_entropy", T(301, 5), classes(5, 301)),
    *[
        Case(f"weighted loss, {how}", T(3, 5, 2, 3), classes(5, 3, 2, 3), how, call=weighted_loss)
        for how in ("none", "mean", "sum")
    ],
    *[F("layer_norm", T(17, n), (n,), T(n), T(n)) for n in (1, 5, 33, 1025)],
    F("layer_norm", T(2, 3, 5), (3, 5)),
    F("rms_norm", T(19, 37), (37,), T(37), 1e-5),
    F("group_norm", T(17, 6, 7), 3, T(6), T(6)),
    F("group_norm", T(3, 12), 2, T(12), T(12)),
    *[
        Case(f"batch norm, {how}", T(*shape), T(3), T(3), call=with_running_statistics(how))
        for shape, how in (((17, 3, 5, 7), True), ((7, 3), "strided"), ((2, 3, 5), False))
    ],
    *[  # Each channel is cut into slices, the last of them short.
        Case(
            "batch norm, sliced", T(*shape), *[T(shape[1])] * 2, call=with_running_statistics(True)
        )
        for shape in ((3, 2, 701), (37, 33))
    ],
    F("layer_norm", T(37, 33), (33,), T(33), T(33)),
    *[
        Case(how, small(*shape), dims)
        for how in ("sum", "mean")
        for shape, dims in (((4099,), 0), ((2, 37, 33), 1), ((3, 2, 701), (0, 2)), ((5, 1, 3), 2))
    ],
    Case("transposed sums", small(3, 4, 5), call=lambda lib, x: (x.mT.sum(1), x.mT.sum(0))),
    F("conv2d", small(3, 2, 4, 6), small(5, 2, 3, 3), T(5), 1, 1),
    F("conv2d", small(3, 2, 4, 6), small(5, 2, 1, 1)),
    F("conv_transpose1d", small(3, 2, 8), small(2, 3, 3), None, 2),
    F("conv1d", small(3, 2, 11), small(3, 2, 4), T(3), 3, 2),
    F("conv2d", small(3, 4, 7, 9), small(6, 2, 3, 2), T(6), (2, 1), (1, 2), (1, 2), 2),
    F("conv2d", small(1, 1, 1, 1), small(1, 1, 3, 3), None, 1, 1),
    F("conv3d", small(2, 2, 3, 4, 5), small(3, 2, 2, 3, 2), None, (1, 2, 3), 1),
    F("conv_transpose2d", small(3, 4, 3, 5), small(4, 3, 3, 2), T(6), 2, 1, (1, 0), 2, (2, 1)),
    F("max_pool1d", T(2, 3, 11), 3, 2, 1),
    F("max_pool2d", T(2, 3, 7, 10), (3, 2), (2, 3), 1, (1, 2), True, True),
    F("max_pool3d", T(1, 2, 3, 5, 4), 2, 1),
    F("avg_pool2d", T(2, 3, 7, 10), 3, 2, 1, True, False),
    F("avg_pool2d", T(2, 3, 6, 5), (3, 2), 2, 1, True),
    F("avg_pool2d", T(1, 1, 3, 3), 2, 1, 0, False, True, 5),
    F("embedding", classes(5, 3, 7), T(5, 33), 2),
    F("scaled_dot_product_attention", *[small(2, 2, 37, 3)] * 3, is_causal=True),
    F("scaled_dot_product_attention", *[small(1, 1, 1, 1)] * 3),
    Case("attention, bool mask", *QKV, Fixed(HIDDEN), call=masked_attention),
    Case(
        "attention, added mask",
        *QKV,
        Fixed(np.sin(np.arange(21)).reshape(3, 1, 7)),
        call=masked_attention,
    ),
    Case("attention, interleaved", small(2, 5, 3, 3, 4), call=interleaved_attention),
    Case("lstm", *LSTM_STATES, *LSTM_WEIGHTS * 2, call=lstm),
    Case("lstm, no bias", *LSTM_STATES, *LSTM_WEIGHTS[:2] * 2, call=lstm),
    Case("dropout", T(1001, low=1), call=dropped),
    Case("join", T(3, 300, 2), call=lambda lib, x: lib.cat(x.split([0, 1, 2] * 100, 1)[::-1], -2)),
    F("gelu", T(131)),
    F("linear", small(3, 5), small(7, 5), T(7)),
    Case("bmm", small(2, 3, 5), small(2, 5, 7)),
    Case("strided products", small(3, 5, 6), small(3, 5, 6), call=strided_products),
    *[
        Case("baddbmm", T(3, 1), small(2, 3, 5), small(2, 5, 7), beta=beta, alpha=0.5)
        for beta in (0, -2)
    ],
]


def check(case, dtype, cuda):
    """The oracle computes in at least float32: on the CPU it lacks some of these in half types."""
    tolerance = {"float64": 1e-9, "float32": 2e-4, "float16": 2e-2, "bfloat16": 2e-1}[dtype]

    def in_float32(lib, *args, **kwargs):
        wide = [a.float() if getattr(a, "dtype", None) == getattr(lib, dtype) else a for a in args]
        function = case.call or (lambda lib, *a, **k: _named(lib, case.name)(*a, **k))
        results = function(lib, *wide, **kwargs)
        results = results if isinstance(results, tuple) else (results,)
        return [r.to(getattr(lib, dtype)) if r.is_floating_point() else r for r in results]

    oracle = case
    if "16" in dtype:
        oracle = Case(case.name, *case.args, call=in_float32, **case.kwargs)
    assert_same(case.run(tensorlab, dtype, cuda)[0], oracle.run(torch, dtype)[0], tolerance)
    ours = case.derivatives(tensorlab, dtype, cuda, orders=1)
    assert_same(ours, oracle.derivatives(torch, dtype, orders=1), tolerance)


def _named(lib, path):
    for name in path.split("."):
        lib = getattr(lib, name)
    return lib


@pytest.mark.parametrize("dtype", ["float32", *NARROW_AND_WIDE])
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_against_pytorch(cuda, case, dtype):
    check(case, dtype, cuda)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types(cuda, dtype):
    check(F("softmax", T(3, 33), -1), dtype, cuda)
    check(F("linear", small(3, 5), small(7, 5), T(7)), dtype, cuda)
    for case in CASES:
        if re.search("interleaved|bmm|strided products", case.name):
            check(case, dtype, cuda)


@pytest.mark.parametrize("scores", [15, 80, 1 << 25])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 4e-2)])
def test_attention_drops_what_a_simulated_card_would(cuda, monkeypatch, scores, dtype, tolerance):
    monkeypatch.setattr(attention, "BLOCK_SCORES", scores)
    generator = np.random.default_rng(0)
    values = [generator.uniform(-1, 1, (2, 3, 7, 4)) for _ in range(4)]
    stream = Counter(5)
    keep = stream.uniform_below(HOST.xp, 2 * 3 * 7 * 7, 0.75).reshape(2, 3, 7, 7)

    def results(lib, attend, **where):
        *inputs, upstream = (lib.tensor(each, **where).requires_grad_() for each in values)
        output = attend(*inputs)
        return [each.double() for each in (output, *lib.autograd.grad(output, inputs, upstream))]

    def by_formula(q, k, v):
        scores = (q @ k.mT / 2).masked_fill(torch.ones(7, 7).triu(1).bool(), -np.inf)
        return scores.softmax(3) * torch.tensor(keep) / 0.75 @ v

    def fused(q, k, v):
        return tensorlab.nn.functional.scaled_dot_product_attention(q, k, v, None, 0.25, True)

    tensorlab.cuda.manual_seed_all(5)
    ours = results(tensorlab, fused, device=cuda, dtype=getattr(tensorlab, dtype))
    assert_same(ours, results(torch, by_formula), tolerance)
    next_mask = tensorlab.empty(101, dtype=tensorlab.bool, device=cuda).bernoulli_(0.25)
    assert next_mask.tolist() == (stream.words(HOST.xp, 101) < 1 << 30).tolist()


def test_float16_scores_may_be_larger_than_float16_holds(cuda):
    x = tensorlab.tensor([[[[300.0, 300.0], [299.0, 300.0]]]], device=cuda).half()
    result = tensorlab.nn.functional.scaled_dot_product_attention(x, x, x)
    assert result.tolist() == [[[[300, 300], [300, 300]]]]


def test_batch_norm_of_slices_far_from_zero(cuda):
    x = (1e4 + np.random.default_rng(0).normal(size=(3, 2, 1500)) / 8).astype("f4")
    variance = tensorlab.zeros(2, device=cuda)
    on_card = tensorlab.tensor(x, device=cuda)
    tensorlab.nn.functional.batch_norm(on_card, variance.clone(), variance, None, None, True, 1.0)
    np.testing.assert_allclose(variance.cpu(), x.astype("f8").var((0, 2), ddof=1), rtol=1e-4)


@pytest.mark.parametrize("scores", [15, 80])
def test_work_too_large_for_one_grid_or_one_block(cuda, monkeypatch, scores):
    monkeypatch.setattr(launching, "_MOST_BLOCKS", 2)
    monkeypatch.setattr(attention, "BLOCK_SCORES", scores)
    monkeypatch.setattr(convolution, "SCRATCH", 1)
    for case in CASES:
        if re.search("attention|conv|pool2d|layer_norm", case.name):
            check(case, "float32", cuda)


def test_the_cases_reach_every_kernel(cuda, monkeypatch):
    launched, launch = set(), launching.Kernel.launch

    def noting(kernel, *args):
        launched.add(kernel._name)
        launch(kernel, *args)

    monkeypatch.setattr(launching.Kernel, "launch", noting)
    for case in CASES:
        case.derivatives(tensorlab, "float32", cuda, orders=1)
    written = re.findall(r"^KERNEL (\w+)", "".join(each.read_text() for each in SOURCES), re.M)
    assert launched == set(written)


def optimizer_runs(lib, name, options, device, dtype):
    """Parameters of awkward sizes and layouts, more of them than one launch's table holds."""
    generator = np.random.default_rng(0)
    shapes = [(0,), (), (4097,), (3, 5), *[(2,)] * 100]
    values = [lib.tensor(generator.normal(size=shape)).to(device, dtype) for shape in shapes]
    values[3] = values[3].T.contiguous().T
    values.append(lib.ones(4, 2, device=device, dtype=dtype)[:, 0])
    optimizer = getattr(lib.optim, name)([each.requires_grad_() for each in values], **options)
    for step in range(3):
        for each in values[: len(values) - (step == 0) * 5]:  # Some start a step late.
            each.grad = lib.tensor(generator.normal(size=tuple(each.shape))).to(each)
        optimizer.step()
    return values


OPTIMIZERS = [
    ("AdamW", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    *[
        pytest.param(name, {"lr": 0.1}, marks=pytest.mark.full)
        for name in ("RMSprop", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam", "Rprop", "ASGD")
    ],
    pytest.param("Adam", {"amsgrad": True, "maximize": True}, marks=pytest.mark.full),
]


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_optimizer_updates(cuda, name, options):
    ours = optimizer_runs(tensorlab, name, options, cuda, tensorlab.float32)
    assert_same(ours, optimizer_runs(torch, name, options, "cpu", torch.float32))


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "complex64"])
def test_optimizer_updates_in_other_dtypes(cuda, dtype):
    ours = optimizer_runs(tensorlab, *OPTIMIZERS[1], cuda, getattr(tensorlab, dtype))
    assert_same(ours, optimizer_runs(torch, *OPTIMIZERS[1], "cpu", getattr(torch, dtype)))


def test_a_remembered_trace_tells_constants_apart(cuda):
    x = tensorlab.ones(3, device=cuda)
    for _ in range(2):
        assert [x.add(x, alpha=alpha)[0].item() for alpha in (1, 2, 1.0, -3)] == [2, 3, 2, -2]
        assert [(x / zero)[0].item() for zero in (0.0, -0.0)] == [np.inf, -np.inf]


def test_a_fused_write_reads_an_overlapping_operand_first(cuda):
    values = tensorlab.arange(300.0).to(cuda)
    values[1:] += values[:-1]
    assert values.tolist() == [0, *range(1, 599, 2)]


@pytest.mark.parametrize(
    ("reduce", "dtype"),
    [
        ("maximum", "f8"),
        ("multiply", "f4"),
        *[
            pytest.param(reduce, dtype, marks=pytest.mark.full)
            for reduce in ("add", "multiply", "minimum")
            for dtype in ("?", "i1", "i8", "f2", "c8", "c16")
            if not (reduce == "minimum" and "c" in dtype)
        ],
    ],
)
def test_scatters_count_repeated_indices(cuda, reduce, dtype):
    gpu = tensorlab.empty(0, device=cuda)._storage.backend
    values = np.array([2 + 2**-40, 3, 0, 5, 4], "f8").astype(dtype)
    if values.dtype.kind == "f":
        values[2] = np.nan
    expected, index = np.ones((4, 2), dtype), np.array([0, 3, 1, 3, 1])

    def scatter():
        target = cupy.asarray(expected)
        gpu.xp.scatter(target[:, 1], cupy.asarray(index), cupy.asarray(values), reduce)
        return target.get()

    found = gpu.call(scatter)
    with np.errstate(invalid="ignore"):
        getattr(np, reduce).at(expected[:, 1], index, values)
    np.testing.assert_array_equal(found, expected)


def test_numpy_numbers_reach_a_kernel_at_its_own_width(cuda):
    scores, target = tensorlab.ones(2, 3, device=cuda), tensorlab.tensor([0, -1], device=cuda)
    loss = tensorlab.nn.functional.nll_loss(scores, target, ignore_index=np.int8(-1))
    assert loss.item() == -1

import numpy as np
import pytest

import tensorlab
from tests.support.kernels import assert_like_reference, assert_like_torch, normal

DTYPES = ["float32", "float64", "bfloat16"]


@pytest.mark.parametrize("dims", [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)])
@pytest.mark.parametrize("layout", [(0, 1, 2), (2, 0, 1)])
def test_reductions_along_any_axes(dims, layout):
    def call(t, a):
        return a.sum(dims), a.mean(dims, keepdim=True), a.amax(dims), a[:, ::2].amin(dims)

    array = normal(70, 9, 1100).transpose(layout)
    assert_like_torch(call, array, uses="SumDims MeanDims Amax Amin", backward=False)


def test_reductions_keep_nan_and_inf():
    a = normal(130, 131)
    a[3, 4], a[5, 130], a[129, 7], a[5, 9] = np.nan, np.inf, -np.inf, -np.inf

    def call(t, a):
        return [getattr(a, op)(dim) for op in ("sum", "amax", "amin") for dim in (0, 1)]

    assert_like_reference(call, a, uses="SumDims Amax Amin", backward=False, atol=1e-4)


def test_a_long_sum_loses_nothing():
    assert tensorlab.full((3_000_001,), 0.1).sum().item() == np.float32(3_000_001 * 0.10000000149)
    assert {tensorlab.ones(size).mean().item() for size in range(20_001, 20_050)} == {1}


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_elementwise_losses(reduction):
    def call(t, a, b):
        f, how = t.nn.functional, {"reduction": reduction}
        weighted = f.binary_cross_entropy_with_logits(a, b.sigmoid(), b[0].detach().abs(), **how)
        return f.mse_loss(a, b, **how), f.smooth_l1_loss(a, b, beta=0.7, **how), weighted

    uses = "MseLoss MseLossBackward SmoothL1Loss HuberLossBackward BinaryCrossEntropyWithLogits"
    assert_like_torch(call, normal(150, 111), normal(150, 111, seed=3), uses=uses)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_softmax(dtype, dim):
    uses = "Softmax LogSoftmax SoftmaxBackward LogSoftmaxBackward"
    array = 3 * normal(5, 37, 21)
    assert_like_torch(
        lambda t, a: (a.softmax(dim), a.log_softmax(dim)), array, uses=uses, dtype=dtype
    )


def test_softmax_of_extreme_rows():
    a = normal(40, 19)
    a[0, 18], a[1, 2], a[2, 3], a[3], a[4, 0], a[5] = np.nan, np.inf, -np.inf, -np.inf, 1e30, -3e38
    assert_like_reference(
        lambda t, a: (a.softmax(1), a.log_softmax(1)), a, uses="Softmax LogSoftmax"
    )


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("shape", [(64, 10), (9, 7, 5, 3)])
def test_cross_entropy(reduction, shape):
    target = np.random.default_rng(0).integers(shape[1], size=shape[:1] + shape[2:])

    def call(t, scores, target):
        weight = t.arange(1.0, shape[1] + 1)
        loss = t.nn.functional.cross_entropy
        plain = loss(scores, target, reduction=reduction)
        return plain, loss(scores, target, weight, ignore_index=2, reduction=reduction)

    assert_like_torch(call, normal(*shape), target, uses="LogSoftmax NllLoss NllLossBackward")


@pytest.mark.parametrize("bad", [10, -1, 1 << 40])
def test_a_bad_class_raises(bad):
    target = tensorlab.tensor([0] * 63 + [bad])
    with pytest.raises(IndexError, match=f"Target {bad} is out of bounds"):
        tensorlab.nn.functional.cross_entropy(tensorlab.zeros(64, 10), target)


@pytest.mark.parametrize("dtype", DTYPES)
def test_layer_norm_and_rms_norm(dtype):
    def call(t, x, weight, bias):
        f = t.nn.functional
        plain = f.layer_norm(x.transpose(0, 1), (20, 45))
        return f.layer_norm(x, (45,), weight, bias), f.rms_norm(x, (45,), weight, 1e-5), plain

    arrays = normal(20, 90, 45) + 2, normal(45), normal(45, seed=2)
    uses = "LayerNorm LayerNormBackward RmsNorm RmsNormBackward"
    assert_like_torch(call, *arrays, uses=uses, dtype=dtype, backward=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_spreads_norms_and_running_sums(dtype, dim):
    def call(t, a):
        norms = a.norm(dim=dim), a.norm(1, dim, keepdim=True), a.norm()
        return a.var(dim), a.std(dim, correction=0), *norms, a.logsumexp(dim), a.cumsum(dim)

    uses = "Var Std LinalgVectorNorm Logsumexp Cumsum"
    assert_like_torch(
        call, normal(30, 201, 3) + 1, uses=uses, dtype=dtype, backward=dtype != "bfloat16"
    )

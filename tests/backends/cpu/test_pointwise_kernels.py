import numpy as np
import pytest
import torch

import tensorlab
from tests.support.kernels import assert_like_reference, assert_like_torch, normal, taken

UNARY = {
    "Neg": "neg",
    "Abs Sign": "abs",
    "Floor": "floor",
    "Ceil": "ceil",
    "Reciprocal": "reciprocal",
    "Sqrt": "sqrt",
    "Rsqrt": "rsqrt",
    "Exp": "exp",
    "Expm1": "expm1",
    "Log": "log",
    "Log1p": "log1p",
    "Erf": "erf",
    "Tanh TanhBackward": "tanh",
    "Sigmoid SigmoidBackward": "sigmoid",
    "Relu ReluBackward": "relu",
    "Isnan": "isnan",
    "Isinf": "isinf",
    "Isfinite": "isfinite",
}
ACTIVATIONS = {
    "Gelu GeluBackward": "gelu",
    "Silu SiluBackward": "silu",
    "Mish MishBackward": "mish",
    "Softplus SoftplusBackward": "softplus",
    "LogSigmoid LogSigmoidBackward": "logsigmoid",
    "Elu EluBackward": "elu",
    "Celu": "celu",
    "LeakyRelu LeakyReluBackward": "leaky_relu",
    "Hardtanh HardtanhBackward": "hardtanh",
    "Hardsigmoid": "hardsigmoid",
    "Hardswish HardswishBackward": "hardswish",
}
CALLS = {
    **{uses: lambda t, a, b, name=name: getattr(a, name)() * b for uses, name in UNARY.items()},
    **{
        uses: lambda t, a, b, name=name: getattr(t.nn.functional, name)(a) * b
        for uses, name in ACTIVATIONS.items()
    },
    "Gelu": lambda t, a, b: t.nn.functional.gelu(a, approximate="tanh") * b,
    "Add Sub Rsub": lambda t, a, b: (t.add(a, b, alpha=3), t.sub(a, b, alpha=0.5), 2 - a),
    "Mul Div": lambda t, a, b: (a * b, a / b),
    "Addcmul Addcdiv": lambda t, a, b: (a.addcmul(a, b, value=2), a.addcdiv(a, b, value=2)),
    "Lerp": lambda t, a, b: (a.lerp(b, 0.2), a.lerp(b, 0.9)),
    "Pow": lambda t, a, b: [b, *(a**n for n in (1, 2, 3, 0.5, -0.5, -1))],
    "Eq Ne Lt Le Gt Ge": lambda t, a, b: (a == b, a != b, a < b, a <= b, a > b, a >= b),
    "Maximum Minimum": lambda t, a, b: (a.maximum(b), a.minimum(b)),
    "Clamp": lambda t, a, b: (a.clamp(-0.5, 1), b.clamp(min=0), b.clamp(max=0)),
    "Where MaskedFill": lambda t, a, b: (a.where(a > b, b), a.masked_fill(b > 0, 3)),
    "Threshold": lambda t, a, b: t.nn.functional.threshold(a, 0.5, 2.0) * b,
    "Prelu": lambda t, a, b: t.nn.functional.prelu(a, b[:1]),
}


@pytest.mark.parametrize("uses", CALLS)
def test_kernels_agree_with_references_on_extreme_values(uses):
    extremes = [0, -0.0, np.nan, np.inf, -np.inf, 1e30, -1e30, 1e-30, -1e-30, 1e-42, 90, -90, 3, -3]
    a, b = 3 * normal(16411), normal(16411, seed=2)
    a[: len(extremes)], b[8 : 8 + len(extremes)] = extremes, extremes
    b[100] = a[100]
    assert_like_reference(CALLS[uses], a, b, uses=uses, rtol=1e-4, atol=1e-5, backward=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_any_layout_and_broadcast(dtype):
    def call(t, a, b, c):
        turned = a.permute(2, 0, 1)
        return a * b, a + c, turned * turned.contiguous(), a[:, 1:, ::2] * a[:, :-1, 1::2]

    arrays = normal(21, 50, 38), normal(50, 1), normal(21, 1, 38)
    assert_like_torch(call, *arrays, uses="Mul Add", dtype=dtype, backward=dtype[-2:] != "16")


def test_writes_in_place_and_leaves_overlaps_to_the_reference():
    values = normal(200, 200)
    ours = tensorlab.tensor(values)
    with taken() as names:
        ours.mul_(ours)
        ours[:, :100].add_(1)
    assert names == {"MulInto", "AddInto"}
    ours[1:].add_(ours[:-1])
    values = values * values
    values[:, :100] += 1
    values[1:] += values[:-1].copy()
    np.testing.assert_array_equal(ours.numpy(), values)


@pytest.mark.parametrize("target", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("source", ["float32", "float16", "bfloat16", "int64", "uint8", "bool"])
def test_casts_round_as_pytorch_does(source, target):
    bits = np.random.default_rng(0).integers(1 << 32, size=20_003, dtype=np.uint32)
    values = bits.view(np.float32) if "float" in source else bits.astype(np.int64) % 999 - 99
    ours, theirs = (
        t.from_numpy(values).to(getattr(t, source)).to(getattr(t, target)).double().numpy()
        for t in (tensorlab, torch)
    )
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", ["float32", "int64", "int16", "bool", "complex64"])
@pytest.mark.parametrize("order", [(1, 0, 2), (0, 2, 1), (2, 1, 0), (2, 0, 1)])
def test_strided_copies(dtype, order):
    values = (normal(11, 75, 67) * 99).astype(dtype)
    copied = tensorlab.from_numpy(values).permute(order).contiguous()
    np.testing.assert_array_equal(copied.numpy(), values.transpose(order))


@pytest.mark.parametrize("shape", [(6_400_003, 1), (3400, 1920), (3400, 1921)])
def test_results_too_large_for_the_cache(shape, threads):
    a, b = np.arange(np.prod(shape), dtype=np.float32).reshape(shape), normal(shape[1])
    np.testing.assert_array_equal(
        (tensorlab.from_numpy(a) * tensorlab.from_numpy(b)).numpy(), a * b
    )


@pytest.mark.parametrize("skipped", [0, 1, 623, 624])
def test_long_runs_of_random_numbers_are_pytorchs(skipped):
    def draw(t):
        t.manual_seed(7)
        t.rand(skipped)
        return t.rand(300_001), t.empty(200_003).bernoulli_(0.3), t.rand(624 * 30), t.rand(3)

    for ours, theirs in zip(draw(tensorlab), draw(torch), strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())

import random
from unittest import mock

import numpy as np
import pytest

from tensorlab._backends.cpu.kernels import convolution
from tests.support.kernels import assert_like_reference, assert_like_torch, normal


@pytest.mark.parametrize("seed", range(60))
def test_random_convolutions(seed):
    rng = random.Random(seed)
    rank, transposed = rng.choice([1, 2, 2, 2, 3]), seed % 4 == 3
    groups, inputs, outputs = rng.choice(
        [(1, 5, 37), (1, 20, 70), (3, 4, 6), (19, 1, 1), (9, 1, 2)]
    )
    kernel = [rng.choice([1, 2, 3, 5]) for _ in range(rank)] if seed % 5 else [1] * rank
    options = {
        "stride": [rng.choice([1, 1, 2, 3]) for _ in kernel],
        "padding": [rng.choice([0, 1, 2]) if seed % 5 else 0 for _ in kernel],
        "dilation": [rng.choice([1, 1, 2]) for _ in kernel],
        "groups": groups,
    }
    if transposed:
        options["output_padding"] = [rng.randrange(stride) for stride in options["stride"]]
    sizes = [rng.randint(0, 3) + [1500, 40, 12][rank - 1] for _ in kernel]
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    arrays = (
        normal(3, groups * inputs, *sizes),
        normal(*channels, *kernel),
        normal(groups * outputs),
    )
    name = f"conv{'_transpose' * transposed}{rank}d"
    assert_like_torch(
        lambda t, *tensors: getattr(t.nn.functional, name)(*tensors, **options),
        *arrays,
        uses="Convolution ConvolutionBackward",
        dtype=["float32", "float64", "float32", "bfloat16"][seed // 4 % 4],
    )


def test_convolution_of_many_small_images_with_channels_last(threads):
    def call(t, x, weight):
        x = x.contiguous(memory_format=t.channels_last)
        return t.nn.functional.conv2d(x, weight, padding=1), t.nn.functional.conv2d(x, weight)

    assert_like_torch(call, normal(90, 24, 3, 3), normal(40, 24, 3, 3), uses="Convolution")


@pytest.mark.parametrize("seed", range(18))
def test_random_pooling(seed):
    rng, rank = random.Random(seed), seed % 3 + 1
    kernel = [rng.randint(2, 4) for _ in range(rank)]
    options = {
        "stride": [rng.randint(1, 3) for _ in kernel],
        "padding": [rng.randint(0, 1) for _ in kernel],
        "ceil_mode": rng.random() < 0.5,
    }
    dilation, counts_padding = rng.randint(1, 2), rng.random() < 0.5

    def call(t, x):
        largest, mean = (getattr(t.nn.functional, f"{how}_pool{rank}d") for how in ("max", "avg"))
        picked = largest(x, kernel, dilation=dilation, return_indices=True, **options)
        return *picked, mean(x, kernel, count_include_pad=counts_padding, **options)

    x = normal(5, 7, *[rng.randint(0, 3) + [90, 21, 10][rank - 1] for _ in kernel])
    uses = "MaxPool MaxPoolBackward AvgPool AvgPoolBackward"
    assert_like_torch(call, x, uses=uses, dtype=["float32", "float64"][seed % 2])


def test_max_pooling_of_nan_infinities_and_ties():
    x = normal(2, 9, 16, 16).round()
    x[0, 0, 3, 3], x[0, 1, :6], x[1, 8, 15, 15] = np.nan, -np.inf, np.inf

    def call(t, x):
        return t.nn.functional.max_pool2d(x, 3, 2, 1, return_indices=True)

    assert_like_reference(call, x, uses="MaxPool MaxPoolBackward")


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("shape", [(400, 12), (9, 12, 7, 7)])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_and_group_norm(dtype, shape, training):
    def call(t, x, weight, bias):
        f, running = t.nn.functional, [weight.detach().abs() + 1 for _ in range(2)]
        turned = x.transpose(1, -1).contiguous().transpose(1, -1)
        normed = f.batch_norm(turned, *running, weight, bias, training)
        plain = f.batch_norm(x, None, None, training=True)
        return normed, plain, *running, f.group_norm(x, 2, weight, bias)

    arrays = normal(*shape) * 2 + 1, normal(12), normal(12, seed=2)
    uses = f"{'Frozen' * (not training)}BatchNorm BatchNormBackward GroupNorm GroupNormBackward"
    assert_like_torch(call, *arrays, uses=uses, dtype=dtype)


@pytest.mark.parametrize(
    ("shape", "outputs", "padding"),
    [((30, 16, 8, 8), 16, 1), ((3, 21, 17, 15), 150, 0), ((1, 64, 5, 130), 40, (2, 3))],
)
def test_three_by_three_convolutions_by_winograd(shape, outputs, padding, threads):
    arrays = normal(*shape), normal(outputs, shape[1], 3, 3), normal(outputs)
    direct = mock.Mock(side_effect=AssertionError("the direct kernel ran"))
    with mock.patch.object(convolution, "weight_gradient", direct):
        assert_like_torch(
            lambda t, *tensors: t.conv2d(*tensors, 1, padding), *arrays, uses="Convolution"
        )


def test_convolution_keeps_infinities_and_huge_values_within_their_windows():
    x, weight = normal(4, 16, 12, 12), abs(normal(16, 16, 3, 3)) + 1
    x[0, 0, 5, 5], x[1, 3, 2, 7] = 1e30, 1e30
    for special in (0, np.inf, np.nan):
        x[2, 1, 6, 6] = special
        call = lambda t, x, weight: t.conv2d(x, weight, None, 1, 1)  # noqa: E731
        assert_like_reference(call, x, weight, uses="Convolution", backward=False, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_resampling(dtype, threads):
    def call(t, x):
        f = t.nn.functional
        modes = ("nearest", "bilinear", "bicubic", "area")
        resized = [f.interpolate(x, size, mode=mode) for mode in modes for size in ((50, 61), 19)]
        return *resized, f.pad(x, (1, 2, 3, 0), "reflect"), f.adaptive_avg_pool2d(x, (5, 1))

    assert_like_torch(call, normal(5, 11, 30, 27), uses="Resample ResampleBackward", dtype=dtype)

import importlib

import numpy as np

from tests.ops.table.case import Case, Fixed, T
from tests.ops.table.nn_activations import F

SINGLE = {"dtypes": ("float32",)}
ATTENTION = "scaled_dot_product_attention"
HEADS = T(2, 2, 4, 3)
TOKENS = Fixed([0, 2, 2, 1, 3])


def with_running_statistics(name, training):
    def call(lib, input, weight, bias):
        mean, var = input.new_full((3,), 0.5), input.new_full((3,), 2.0)
        result = getattr(lib.nn.functional, name)(input, mean, var, weight, bias, training, 0.3)
        return result, mean, var

    return call


def attention(lib, *args, **kwargs):
    """PyTorch's fused kernel has no second derivative, and so is asked for its plain one."""
    switches = importlib.import_module(f"{lib.__name__}.nn.attention")
    with switches.sdpa_kernel(switches.SDPBackend.MATH):
        return lib.nn.functional.scaled_dot_product_attention(*args, **kwargs)


def recurrent(name, gates, **options):
    def call(lib, input, state, *weights):
        layer = getattr(lib.nn, name)(3, 2, bidirectional=True, device="meta", **options)
        names = [name for name, _ in layer.named_parameters()]
        for parameter, weight in zip(names, weights, strict=True):
            delattr(layer, parameter)
            setattr(layer, parameter, weight)
        return layer(input, (state, state * 2) if name == "LSTM" else state)

    shapes = [(2 * gates, 3), (2 * gates, 2), (2 * gates,), (2 * gates,)] * 2
    weights = [T(*shape, low=-1, high=1) for shape in shapes]
    return Case(f"nn.{name}", T(3, 2, 3), T(2, 2, 2), *weights, call=call, **SINGLE)


def dropped(name):
    """The masks differ between devices, so this checks what is true of any mask."""

    def call(lib, input):
        result = getattr(lib.nn.functional, name)(input, 0.5, True)
        return result + 2 * input * (result == 0)

    return call


def renormalised(lib, indices, weight):
    weight = weight.detach().clone()
    return lib.nn.functional.embedding(indices, weight, max_norm=3.0), weight


CASES = [
    F("layer_norm", T(2, 3, 4), (4,), T(4), T(4)),
    F("layer_norm", T(2, 3, 4), (3, 4)),
    Case("native_layer_norm", T(3, 4), (4,), T(4), None, 1e-3, **SINGLE),
    F("rms_norm", T(2, 3, 4), (4,), T(4), dtypes=("float32", "bfloat16", "complex64")),
    F("group_norm", T(2, 4, 3, 2), 2, T(4), T(4)),
    Case("native_group_norm", T(2, 4, 3), T(4), T(4), 2, 4, 3, 2, 1e-5, grads=1, **SINGLE),
    F("local_response_norm", T(2, 5, 3), 2, alpha=0.5),
    *[
        F(name, T(4, 3, 5), T(3), T(3), call=with_running_statistics(name, training))
        for name in ("batch_norm", "instance_norm")
        for training in (True, False)
    ],
    Case("native_batch_norm", T(4, 3), None, None, None, None, True, 0.1, 1e-5, **SINGLE),
    F("embedding", Fixed([[0, 2], [2, 1]]), T(4, 3), padding_idx=1),
    F("embedding", TOKENS, T(4, 3), scale_grad_by_freq=True, grads=1),
    F("embedding", TOKENS, T(5, 3), call=renormalised, grads=0),
    *[
        F("embedding_bag", TOKENS, T(4, 3), Fixed([0, 3, 3]), mode=mode, padding_idx=1, grads=1)
        for mode in ("sum", "mean", "max")
    ],
    F(
        "embedding_bag",
        Fixed([[0, 2], [1, 1]]),
        T(4, 3),
        mode="sum",
        per_sample_weights=T(2, 2),
        grads=1,
    ),
    *[F(name, T(2, 3, 2, 2), call=dropped(name)) for name in ("dropout", "dropout2d", "dropout3d")],
    F(ATTENTION, HEADS, HEADS, HEADS, is_causal=True, call=attention),
    F(ATTENTION, HEADS, T(2, 1, 5, 3), T(2, 1, 5, 2), T(2, 1, 5), scale=0.3, call=attention),
    F(ATTENTION, T(4, 3), T(4, 3), T(4, 3), Fixed(np.tri(4, k=-1, dtype=bool)), call=attention),
    F(ATTENTION, T(1, 4, 3, 3), T(1, 2, 4, 3), T(1, 2, 4, 3), enable_gqa=True, call=attention),
    F(ATTENTION, T(2, 2, 1, 3, 2), T(2, 4, 2), T(2, 4, 2), T(2, 1, 1, 3, 4), call=attention),
    recurrent("LSTM", 4),
    recurrent("GRU", 3),
    recurrent("RNN", 1),
    recurrent("RNN", 1, nonlinearity="relu"),
]

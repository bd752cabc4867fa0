from tests.ops.table.case import NUMBERS, Case, Fixed, T


def F(name, *args, **kwargs):
    return Case(f"nn.functional.{name}", *args, **kwargs)


PLAIN = "elu gelu hardshrink hardswish hardtanh leaky_relu logsigmoid mish relu selu sigmoid silu"

CASES = [
    *[F(name, T(3, 4, low=-5, high=5)) for name in PLAIN.split()],
    *[F(name, T(3, 4)) for name in ("softplus", "softshrink", "softsign", "tanh", "tanhshrink")],
    F("gelu", T(3, 4), approximate="tanh"),
    F("celu", T(3, 4), alpha=0.5),
    F("softplus", T(3, 4), beta=2.0, threshold=1.0),
    F("hardsigmoid", T(3, 4, low=-5, high=5), grads=1, tolerance=1e-2),
    F("relu6", T(3, 4, low=-8, high=8), dtypes=NUMBERS),
    F("threshold", T(3, 4), 1, -2, dtypes=NUMBERS),
    F("prelu", T(2, 3, 4), T(3)),
    F("prelu", T(), T(1)),
    F("rrelu", T(3, 4)),
    F("glu", T(2, 6, 3), 1),
    Case("softmax", T(2, 3, 4), 1),
    Case("softmax", T(), 0),
    Case("softmax", T(0, 3), 0),
    Case("softmax", T(2, 3, low=900, high=905), -1, dtype=lambda lib: lib.float64),
    Case("log_softmax", T(2, 3, 4), -1),
    F("softmin", T(2, 3), 0),
    F("linear", T(2, 3), T(4, 3), T(4)),
    F("linear", T(2, 5, 3), T(4, 3), T(4)),
    F("linear", T(3), T(4, 3)),
    F("bilinear", T(2, 3), T(2, 4), T(5, 3, 4), T(5), dtypes=("float32",)),
    F("normalize", T(3, 4), 3.0),
    F("cosine_similarity", T(3, 4), T(1, 4)),
    F("pairwise_distance", T(3, 4), T(3, 4), 1.5),
    F("pdist", T(4, 3), dtypes=("float32",), grads=1),
    F("one_hot", Fixed([[0, 2], [1, 1]]), 4, grads=0),
    F("one_hot", Fixed([0, 2]), grads=0, meta=False),
]

import numpy as np

from tests.ops.table.case import Fixed, T
from tests.ops.table.nn_activations import F

SINGLE = {"dtypes": ("float32",)}
CLASSES, SIGNS = Fixed([2, 0, 1, 2]), Fixed([1, -1, -1, 1])
UNIT = T(4, 3, low=0.05, high=0.95)


def weighted(name, size, keyword="weight"):
    """A call with weights of the input's dtype, which get no gradient."""

    def call(lib, input, *args, **kwargs):
        weight = input.new_tensor(np.linspace(0.5, 2, size).tolist())
        return getattr(lib.nn.functional, name)(input, *args, **{keyword: weight}, **kwargs)

    return {"call": call}


def chunked(lib, input, weight, bias, target, reduction):
    options = lib.nn.LinearCrossEntropyOptions(batch_chunk_size=3)
    return lib.nn.functional.linear_cross_entropy(
        input,
        weight,
        target,
        linear_bias=bias,
        reduction=reduction,
        ignore_index=1,
        options=options,
    )


def by_reduction(reduction):
    def loss(name, *args, **kwargs):
        return F(name, *args, reduction=reduction, **{**SINGLE, **kwargs})

    with_logits = "binary_cross_entropy_with_logits"
    return [
        loss("mse_loss", T(4, 3), T(4, 3)),
        loss("l1_loss", T(4, 3), T(4, 3)),
        loss("smooth_l1_loss", T(4, 3), T(4, 3), beta=2.0),
        loss("huber_loss", T(4, 3), T(4, 3), delta=2.0),
        loss("nll_loss", T(4, 3), CLASSES, ignore_index=0, **weighted("nll_loss", 3)),
        loss("cross_entropy", T(2, 3, 2), Fixed([[0, 2], [-100, 1]]), label_smoothing=0.2),
        loss("cross_entropy", T(4, 3), UNIT, **weighted("cross_entropy", 3)),
        loss("binary_cross_entropy", UNIT, UNIT, grads=1, **weighted("binary_cross_entropy", 3)),
        loss(with_logits, T(4, 3), UNIT, **weighted(with_logits, 3, "pos_weight")),
        loss(
            "ctc_loss", T(6, 2, 4, high=0), Fixed([[1, 1, 3], [2, 3, 0]]), (6, 4), (3, 2), grads=1
        ),
        loss("linear_cross_entropy", T(4, 5), T(3, 5), T(3), CLASSES, call=chunked, grads=1),
    ]


CASES = [
    *[case for reduction in ("none", "mean", "sum") for case in by_reduction(reduction)],
    F("cross_entropy", T(4, 3), CLASSES),
    F("cross_entropy", T(3), Fixed(1)),
    F("mse_loss", T(4, 3), T(4, 3), **SINGLE),
    F("binary_cross_entropy_with_logits", T(4, 3), UNIT),
    F("kl_div", T(4, 3), UNIT, reduction="batchmean"),
    F("kl_div", T(4, 3), T(4, 3, high=0), log_target=True, reduction="sum"),
    F("poisson_nll_loss", T(4, 3), T(4, 3, low=0.1), full=True),
    F("gaussian_nll_loss", T(4, 3), T(4, 3), T(4, low=0.1), full=True),
    F(
        "ctc_loss",
        T(4, 2, 4, high=0),
        Fixed([1, 1, 1, 2]),
        (4, 3),
        (3, 1),
        zero_infinity=True,
        grads=1,
        **SINGLE,
    ),
    F("soft_margin_loss", T(4), T(4), grads=0),
    F("hinge_embedding_loss", T(4), SIGNS),
    F("margin_ranking_loss", T(4), T(4), SIGNS, 0.5),
    F("cosine_embedding_loss", T(4, 3), T(4, 3), SIGNS, -0.5),
    F("multi_margin_loss", T(4, 3), CLASSES, 2, grads=1, **SINGLE),
    F("multilabel_margin_loss", T(2, 4), Fixed([[3, 0, -1, 1], [1, 2, 0, -1]]), grads=1, **SINGLE),
    F("multilabel_soft_margin_loss", T(4, 3), UNIT),
    F("triplet_margin_loss", T(4, 3), T(4, 3), T(4, 3), swap=True, **SINGLE),
    F("triplet_margin_with_distance_loss", T(4, 3), T(4, 3), T(4, 3), **SINGLE),
    F("linear_cross_entropy", T(4, 5), T(3, 5), CLASSES, **SINGLE),
]

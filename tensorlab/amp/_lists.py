"""What autocast does to each op. Primitives go by class name, and composites by function name."""

from enum import Enum, auto


class Policy(Enum):
    LOWER = auto()  # Run in the half type.
    FLOAT32 = auto()
    FLOAT32_RESULT = auto()  # Read the half type, and accumulate into float32.
    WIDEST = auto()  # Run in the widest of the arguments' types.
    REFUSED = auto()


def _table(**names: str) -> dict[str, Policy]:
    return {name: Policy[policy] for policy, listed in names.items() for name in listed.split()}


_LOWER = """
    Addmm Attention Baddbmm Bmm Convolution LinearLogsumexp Lstm Mm Prelu
    addbmm linear matmul scaled_dot_product_attention vecdot
"""
_LOSSES = """
    BinaryCrossEntropyWithLogits CtcLoss HuberLoss MseLoss NllLoss SmoothL1Loss
    cdist cosine_embedding_loss hinge_embedding_loss kl_div l1_loss margin_ranking_loss
    multi_margin_loss multilabel_margin_loss poisson_nll_loss soft_margin_loss triplet_margin_loss
"""

POLICIES = {
    "cuda": _table(
        LOWER=f"{_LOWER} Gru Mv Rnn addmv addr einsum gru_cell lstm_cell multi_dot",
        FLOAT32=f"""{_LOSSES}
            Acos Asin Cosh Cumprod Cumsum Erfinv Exp Expm1 GroupNorm LayerNorm LinalgVectorNorm Log
            Log10 Log1p Log2 LogSoftmax Logsumexp Pow PowOfNumber PowTensor Prod Reciprocal RmsNorm
            Rsqrt Sinh Softmax Softplus Tan
            cosine_similarity dist interpolate matrix_norm pdist renorm
        """,
        FLOAT32_RESULT="Sum SumDims",
        WIDEST="Addcdiv Addcmul Atan2 Dot IndexPut ScatterAdd bilinear cross grid_sample tensordot",
        REFUSED="BinaryCrossEntropy",
    ),
    "cpu": _table(
        LOWER=_LOWER,
        FLOAT32=f"""{_LOSSES}
            BinaryCrossEntropy CholeskySolve Prod
            adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d cross_entropy grid_sample
            max_pool3d nanquantile polar quantile stft trace
        """,
        WIDEST="Cat IndexCopy Stack",
    ),
}

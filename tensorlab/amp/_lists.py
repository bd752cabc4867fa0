"""What autocast does to each op. One that is not listed runs in the types that it is given.

A primitive goes by its class's name or its `name`, and a composite marked `cast_whole` by its own.
"""

from enum import Enum, auto


class Policy(Enum):
    LOWER = auto()  # Run in the half type.
    FLOAT32 = auto()
    FLOAT32_RESULT = auto()  # Read the half type, and accumulate into float32.
    WIDEST = auto()  # Run in the widest of the arguments' types.
    BY_PARTS = auto()  # Let the ops inside a composite be cast one by one.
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
    smooth_l1_loss
"""

POLICIES = {
    "cuda": _table(
        LOWER=f"{_LOWER} Gru Mv Rnn addmv addr einsum multi_dot",
        FLOAT32=f"""{_LOSSES}
            Acos Asin Cosh Cumprod Cumsum Erfinv Exp Expm1 GroupNorm LayerNorm LinalgVectorNorm Log
            Log10 Log1p Log2 LogSoftmax Logsumexp Pow PowOfNumber PowTensor Prod Reciprocal RmsNorm
            Rsqrt Sinh Softmax Softplus Tan
            cosine_similarity dist matrix_norm pdist renorm upsample_bicubic2d upsample_bilinear2d
            upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
            upsample_nearest_exact1d upsample_nearest_exact2d upsample_nearest_exact3d
            upsample_trilinear3d
        """,
        FLOAT32_RESULT="Sum SumDims",
        WIDEST="Addcdiv Addcmul Atan2 Dot bilinear cross grid_sample scatter_add tensordot",
        REFUSED="BinaryCrossEntropy",
    ),
    "cpu": _table(
        LOWER=_LOWER,
        FLOAT32=f"""{_LOSSES}
            BinaryCrossEntropy FractionalMaxPool MaxUnpool Prod
            adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d cross_entropy grid_sample max_pool3d
            reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d replication_pad3d
            nanquantile polar quantile trace view_as_complex
            fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn stft
            cholesky cholesky_ex cholesky_inverse cholesky_solve cond eig eigh eigvals eigvalsh
            geqrf householder_product inv inv_ex lstsq lu_solve matrix_rank ormqr pinverse qr solve
            svd svdvals tensorinv tensorsolve triangular_solve
        """,
        WIDEST="Cat IndexCopy Stack",
        BY_PARTS="einsum multi_dot tensordot",
    ),
}

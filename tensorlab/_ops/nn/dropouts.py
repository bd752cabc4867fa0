"""Dropout of single values and of whole channels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorlab._backends.array_module import Array, ArrayModule, Mask
from tensorlab._base.dtypes import COMPLEX, FLOATING, bool_
from tensorlab._core.dispatch import apply
from tensorlab._core.pointwise import Pointwise
from tensorlab._core.writes import apply_into
from tensorlab._ops.creation import empty_like
from tensorlab._ops.nn.activations import SELU_ALPHA, SELU_SCALE
from tensorlab._ops.nn.checks import shape_of

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


class Dropout(Pointwise):
    """It is its own gradient, and saves one byte for each element."""

    node_name = "NativeDropoutBackward0"
    accepts = (FLOATING, COMPLEX)

    @staticmethod
    def forward(xp: ArrayModule, a: Array, keep: Mask, scale: float) -> Array:
        return a * keep * scale

    @staticmethod
    def grad_a(grad: Tensor, keep: Tensor, scale: float) -> Tensor:
        return apply(Dropout, grad, keep, scale)


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")


def _keep(input: Tensor, p: float, shared: int) -> Tensor:
    """A random mask that is the same all along the last `shared` dimensions."""
    if shared:
        mask = input.new_empty(input.shape[:-shared] + (1,) * shared, dtype=bool_)
    else:
        mask = empty_like(input, dtype=bool_)
    return mask.zero_() if p == 1 else mask.bernoulli_(1 - p)


def _scale(p: float) -> float:
    return 0.0 if p == 1 else 1 / (1 - p)


def _drop(input: Tensor, p: float, training: bool, inplace: bool, shared: int) -> Tensor:
    check_probability(p)
    if not training or p == 0 or 0 in shape_of(input, "dropout"):
        return input
    args = input, _keep(input, p, shared), _scale(p)
    return apply_into(input, Dropout, *args) if inplace else apply(Dropout, *args)


def _after_channels(input: Tensor) -> int:
    if len(shape_of(input, "feature dropout")) < 2:
        raise RuntimeError("Feature dropout requires at least 2 dimensions in the input")
    return input.ndim - 2


def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """`dropout`, with the mask of what it kept."""
    check_probability(p)
    p = 0 if train is False else p
    keep = _keep(input, p, 0) if p else input.new_ones(input.shape, dtype=bool_)
    return apply(Dropout, input, keep, _scale(p)), keep


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each value with probability `p`, and scale the others to keep the mean."""
    return _drop(input, p, training, inplace, 0)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of an input (N, C, L) or (C, L)."""
    if len(shape_of(input, "dropout1d")) not in (2, 3):
        raise RuntimeError(
            f"dropout1d: Expected 2D or 3D input, but received a {input.ndim}D input"
        )
    return _drop(input, p, training, inplace, 1)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of an input (N, C, ...)."""
    return _drop(input, p, training, inplace, _after_channels(input))


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of an input (N, C, D, H, W) or (C, D, H, W)."""
    ndim = len(shape_of(input, "dropout3d"))
    return _drop(input, p, training, inplace, 3 if ndim == 5 else max(ndim - 1, 0))


def _saturate(input: Tensor, p: float, training: bool, inplace: bool, shared: int) -> Tensor:
    check_probability(p)
    if not training or p in (0, 1):
        return _drop(input, p, training, inplace, shared)
    floor = SELU_ALPHA * SELU_SCALE
    scale = ((floor * floor * p + 1) * (1 - p)) ** -0.5
    keep = _keep(input, p, shared).to(input.dtype)
    shift = (keep - 1 + p) * (floor * scale)
    return input.mul_(keep * scale).add_(shift) if inplace else input * (keep * scale) + shift


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout for `selu`: it drops values to that function's floor, and keeps the variance too."""
    return _saturate(input, p, training, inplace, 0)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels."""
    return _saturate(input, p, training, inplace, _after_channels(input) if training else 0)

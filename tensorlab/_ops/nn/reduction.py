"""The `reduction` argument of the losses."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


def reduction_of(
    reduction: str, size_average: bool | None = None, reduce: bool | None = None
) -> str:
    """One of "none", "mean" and "sum". The two older flags win if either is given."""
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
        warnings.warn(
            f"size_average and reduce are deprecated: pass reduction={reduction!r}", stacklevel=3
        )
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(
            f"{reduction} is not a valid value for reduction; use 'none', 'mean' or 'sum'"
        )
    return reduction


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction_of(reduction) == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()

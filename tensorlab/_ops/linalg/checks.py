"""What the factorisations share: checks on matrices, and running a library over a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tensorlab._backends.array_module import Array, ArrayModule, Index
from tensorlab._base import dtypes
from tensorlab._base.dtypes import FLOATING
from tensorlab._base.errors import LinAlgError
from tensorlab._base.shapes import Shape, broadcast
from tensorlab._core.dispatch import apply
from tensorlab._core.operands import expect_tensor
from tensorlab._core.primitive import Primitive, Spec
from tensorlab._ops.pointwise.forms import conjugate
from tensorlab._ops.reductions.truth import require

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


def check_matrices(op: str, a: Tensor) -> None:
    expect_tensor(a, op, "A")
    if a.ndim < 2:
        raise RuntimeError(
            f"{op}: The input must have at least 2 dimensions, got shape {list(a.shape)}"
        )


def check_factorable(op: str, a: Tensor) -> None:
    """A batch of matrices in a dtype that LAPACK and cuSOLVER have routines for."""
    check_matrices(op, a)
    if a._dtype._kind < FLOATING or a._dtype in dtypes.HALVES:
        raise RuntimeError(
            f"{op}: Expected a floating point or complex tensor of at least 32 bits, got "
            f"{a.dtype}. Convert it with .float()."
        )


def check_square(op: str, a: Tensor) -> None:
    check_factorable(op, a)
    check_equal_sides(op, a)


def check_equal_sides(op: str, a: Tensor) -> None:
    check_matrices(op, a)
    if a.shape[-1] != a.shape[-2]:
        raise RuntimeError(f"{op}: A must be batches of square matrices, got shape {list(a.shape)}")


def check_same_dtype(op: str, a: Tensor, b: Tensor) -> None:
    expect_tensor(b, op, "B")
    if a._dtype is not b._dtype:
        raise RuntimeError(
            f"{op}: Expected both tensors to have the same dtype, got {a.dtype} and {b.dtype}"
        )


def is_vector_system(a: Tensor, b: Tensor) -> bool:
    """Whether `b` holds one vector for each matrix of `a`, or one for all, and not matrices."""
    return b.ndim == 1 or b.shape == a.shape[:-1]


def system_batch(op: str, a: Tensor, b: Tensor) -> Shape:
    """Check the two sides of `a @ x = b`, and broadcast the shapes of their batches."""
    check_same_dtype(op, a, b)
    check_matrices(op, b)
    if a.shape[-2] != b.shape[-2]:
        raise RuntimeError(
            f"{op}: Incompatible shapes of A and B for AX = B: {list(a.shape)} and {list(b.shape)}"
        )
    return tuple(broadcast(a.shape[:-2], b.shape[:-2]))


def expanded(op: str, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The two sides of `a @ x = b`, with one batch."""
    batch = system_batch(op, a, b)
    if a.shape[:-2] == b.shape[:-2]:
        return a, b
    return a.expand(*batch, *a.shape[-2:]), b.expand(*batch, *b.shape[-2:])


def adjoint(a: Tensor) -> Tensor:
    return conjugate(a.transpose(-2, -1))


def identity_like(a: Tensor) -> Tensor:
    """An identity with as many rows as `a`, for each of its matrices."""
    size = a.shape[-2]
    return a.new_ones(size).diag_embed().expand(*a.shape[:-2], size, size)


def each_matrix(
    xp: ArrayModule, function: Callable[..., Sequence[Array]], *batches: Array
) -> list[Array]:
    """Call a routine that takes no batch, and stack each of its results. No batch may be empty."""
    batch = batches[0].shape[:-2]
    calls = [function(*[each[index] for each in batches]) for index in np.ndindex(batch)]
    stacks = [xp.stack(results) for results in zip(*calls, strict=True)]
    return [stack.reshape(batch + stack.shape[1:]) for stack in stacks]


def first_true(xp: ArrayModule, flags: Array) -> Array:
    """LAPACK's `info`: the first flag's place along the last axis, from one; zero with none."""
    if not flags.size:
        return xp.zeros(flags.shape[:-1], np.int32)
    return (flags.argmax(-1) + 1) * flags.any(-1)


class CheckErrors(Primitive):
    name = "linalg_check_errors"
    syncs = True

    @staticmethod
    def rule(info: Tensor, op: str, message: str) -> list[Spec]:
        return []

    @staticmethod
    def forward(xp: ArrayModule, info: Index, op: str, message: str) -> None:
        if xp.read_count(info.any()):
            at = int((info != 0).argmax())
            where = f"(Batch element {at}): " if info.ndim else ""
            raise LinAlgError(f"{op}: {where}{message.format(int(info.ravel()[at]))}")


def raise_on_failure(info: Tensor, op: str, message: str) -> None:
    """Raise for the first matrix whose `info` is not zero, which goes in the message's `{}`."""
    apply(CheckErrors, info, op, message)


def require_gauge(op: str, skew: Tensor) -> None:
    """Complex eigenvectors have a free phase; a loss that depends on it has no gradient."""
    if skew.is_complex():
        require(
            ~(skew.detach().diagonal(0, -2, -1).imag.abs() > 1e-2),
            f"{op}: complex vectors are specified up to multiplication by e^(i phi). The loss "
            "depends on this phase, so it is ill-defined.",
        )

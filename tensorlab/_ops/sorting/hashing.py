"""A checksum of a tensor's elements."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorlab._backends import costs
from tensorlab._backends.array_module import Array, ArrayModule, Index
from tensorlab._base.dtypes import uint64
from tensorlab._base.shapes import Shape, reduced_shape
from tensorlab._core.dispatch import apply
from tensorlab._core.primitive import Primitive, Spec
from tensorlab._ops.reductions.dims import (
    Dims,
    reduced_count,
    reduced_dims,
    reduced_spec,
    reduction,
    refuse_empty,
)

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


class HashTensor(Primitive):
    cost = costs.REDUCTION

    @staticmethod
    def rule(a: Tensor, dims: Shape, keepdim: bool) -> Spec:
        if a._dtype.is_complex:
            raise NotImplementedError(f'"hash_tensor" not implemented for {a._dtype}')
        refuse_empty("hash_tensor", a._data.shape, dims)
        return reduced_spec(a, dims, keepdim, uint64)

    @staticmethod
    def forward(xp: ArrayModule, a: Index, dims: Shape, keepdim: bool) -> Array:
        rows = xp.moveaxis(a, dims, range(len(dims))).reshape(reduced_count(a.shape, dims), -1)
        bits = rows.astype(xp.float64 if a.dtype.kind == "f" else xp.int64).view(xp.uint64)
        while len(bits) > 1:  # CuPy has no reduction by exclusive or, so fold in halves.
            kept = (len(bits) + 1) // 2
            bits[: len(bits) - kept] ^= bits[kept:]
            bits = bits[:kept]
        return bits.reshape(reduced_shape(a.shape, dims, keepdim)).copy()


@reduction
def hash_tensor(input: Tensor, dim: Dims = None, *, keepdim: bool = False, mode: int = 0) -> Tensor:
    """The exclusive or of the elements, each widened to 64 bits, so their order has no say."""
    if mode != 0:
        raise RuntimeError(f"hash_tensor: the only mode is 0, got {mode}")
    return apply(HashTensor, input, reduced_dims(input, dim, "hash_tensor"), keepdim)

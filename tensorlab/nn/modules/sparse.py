"""Tables of learned vectors."""

from __future__ import annotations

from typing import Any, Self

from tensorlab import Tensor
from tensorlab._ops.nn.embeddings import check_dense, padding_row
from tensorlab.nn import functional as F
from tensorlab.nn import init
from tensorlab.nn.modules._parts import Device, Dtype, joined, new_parameter, settings
from tensorlab.nn.modules.module import Module
from tensorlab.nn.parameter import Parameter

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__()
        check_dense(sparse)
        shape = self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        if _weight is None:
            self.weight = new_parameter(shape, device, dtype)
            self.weight.requires_grad_(not _freeze)
            self.reset_parameters()
        elif _weight.shape == shape:
            self.weight = Parameter(_weight, requires_grad=not _freeze)
        else:
            raise AssertionError(f"Shape of weight {list(_weight.shape)} does not match {shape}")

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any
    ) -> Self:
        """A layer over this matrix. Other arguments are the constructor's, after the sizes."""
        if embeddings.ndim != 2:
            raise AssertionError(f"embeddings must be 2-dimensional, got {list(embeddings.shape)}")
        layer = cls(*embeddings.shape, *args, _weight=embeddings, **kwargs)  # type: ignore[misc]
        layer.weight.requires_grad_(not freeze)
        return layer


class Embedding(_Table):
    """Looks up a learned vector for each index. The one at `padding_idx` gets no gradient."""

    def forward(self, input: Tensor) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, self.padding_idx, *options)

    def extra_repr(self) -> str:
        options = settings(
            self, padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False
        )
        return joined(self.num_embeddings, self.embedding_dim, options)


class EmbeddingBag(_Table):
    """The "sum", "mean" or "max" of the learned vectors in each bag of indices."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(num_embeddings, embedding_dim, *options, _weight, False, device, dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        bagging = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *options, *bagging)

    def extra_repr(self) -> str:
        return joined(
            self.num_embeddings,
            self.embedding_dim,
            settings(self, max_norm=None, norm_type=2, scale_grad_by_freq=False),
            f"mode={self.mode!r}",
            settings(self, padding_idx=None),
        )

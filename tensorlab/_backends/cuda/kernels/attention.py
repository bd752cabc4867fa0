"""Attention in blocks: cuBLAS does the products, and one kernel all that lies between them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from tensorlab._backends.array_module import Array
from tensorlab._backends.cuda.kernels.launching import Kernel, dense, takes, wide
from tensorlab._backends.cuda.kernels.products import product

_WEIGHTS = Kernel("attention.cu", "attention_weights")
_SLOPES = Kernel("attention.cu", "attention_slopes")
BLOCK_SCORES = 1 << 25


def _planes(*arrays: Array) -> list[Array]:
    """Each as (batch × heads, length, size), in the dtype of the scores."""
    return [dense(each, wide(each.dtype)).reshape(-1, *each.shape[2:]) for each in arrays]


def _blocks(
    query: Array, key: Array, mask: Array | None, causal: bool, scale: float
) -> Iterator[tuple[slice, slice, tuple[Any, ...]]]:
    """Each block's planes, its queries, and a kernel's arguments up to the end of `SCORING`."""
    batch, heads, length, keys = shape = (*query.shape[:3], key.shape[2])
    allowed, added, strides = None, None, [0] * 4
    if mask is not None:
        if mask.dtype == bool:
            allowed = mask
        else:
            added = mask = mask.astype(wide(query.dtype), copy=False)
        strides = [stride // mask.itemsize for stride in cupy.broadcast_to(mask, shape).strides]
    query_step = min(max(BLOCK_SCORES // keys, 1), length)
    plane_step = max(BLOCK_SCORES // (keys * query_step), 1)
    for plane in range(0, batch * heads, plane_step):
        for first in range(0, length, query_step):
            planes, queries = (
                min(plane_step, batch * heads - plane),
                min(query_step, length - first),
            )
            fields = [plane, first, queries, length, heads, *strides]
            block = np.array([(fields,)], [("fields", np.int64, (len(fields),))])
            args = wide(query.dtype), planes * queries, keys, block, causal, scale, allowed, added
            yield slice(plane, plane + planes), slice(first, first + queries), args


def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    thinning: Any,
) -> Any:
    if thinning is not None or not takes(query, key, value):
        return NotImplemented
    q, k, v = _planes(query, key, value)
    result = cupy.empty((*q.shape[:2], v.shape[2]), query.dtype)
    logsumexp = cupy.empty(query.shape[:3], q.dtype)
    for planes, queries, args in _blocks(query, key, mask, bool(causal), float(scale)):
        scores = dense(product(q[planes, queries], k[planes].swapaxes(1, 2)))
        _WEIGHTS.over_rows(*args, scores, logsumexp)
        result[planes, queries] = product(scores, v[planes])
    return result.reshape(*query.shape[:3], -1), logsumexp


def attention_backward(
    grad: Array,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    output: Array,
    logsumexp: Array,
    causal: bool,
    scale: float,
    thinning: Any,
    needs: tuple[bool, ...],
) -> Any:
    if thinning is not None or needs[3] or not takes(grad, query, key, value):
        return NotImplemented
    g, q, k, v = _planes(grad, query, key, value)
    grads = for_q, for_k, for_v = [cupy.zeros(each.shape, each.dtype) for each in (q, k, v)]
    for planes, queries, args in _blocks(query, key, mask, bool(causal), float(scale)):
        asked, upstream = q[planes, queries], g[planes, queries]
        weights = dense(product(asked, k[planes].swapaxes(1, 2)))
        slopes = dense(product(upstream, v[planes].swapaxes(1, 2)))
        _SLOPES.over_rows(*args, dense(logsumexp), weights, slopes)
        for_q[planes, queries] = product(slopes, k[planes])
        # Transposed as a whole, so that CuPy copies the small operand and not the scores.
        for total, small, large in ((for_k, asked, slopes), (for_v, upstream, weights)):
            part = total[planes]
            part += product(small.swapaxes(1, 2), large).swapaxes(1, 2)
    shapes = query.shape, key.shape, value.shape
    return [grads[at].reshape(shape) for at, shape in enumerate(shapes) if needs[at]]

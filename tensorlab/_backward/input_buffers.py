"""Holds the gradients that have reached each node, and knows which nodes have all of theirs."""

from __future__ import annotations

from collections.abc import Sequence
from heapq import heappush
from typing import TYPE_CHECKING

import numpy as np

from tensorlab._backends.array_module import Array
from tensorlab._backends.cpu import HOST
from tensorlab._core.graph import Edge, Gradients, Node
from tensorlab._core.storage import Storage
from tensorlab._core.tensor_base import wrap
from tensorlab._core.tensor_key import TensorKey
from tensorlab._ops.shape.reshaping import stretched_dims, summed_to

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

_FIRST = -(1 << 62)  # Leaves go first, so that a gradient is not held longer than it must be.


class InputBuffers:
    """A node's gradients are in `tensors`, or in `arrays` as one host array, and never in both."""

    __slots__ = ("arrays", "dependencies", "ready", "tensors")

    def __init__(self) -> None:
        self.dependencies: dict[Node, int] = {}  # How many edges have yet to deliver.
        self.tensors: dict[Node, Gradients] = {}
        self.arrays: dict[Node, tuple[Array, TensorKey]] = {}
        self.ready: list[tuple[int, Node]] = []  # A heap, with the latest node on top.

    def count_dependencies(self, start: Node) -> None:
        dependencies, unvisited = self.dependencies, [start]
        while unvisited:
            for edge in unvisited.pop()._edges:
                if edge is not None:
                    node = edge[0]
                    if node in dependencies:
                        dependencies[node] += 1
                    else:
                        dependencies[node] = 1
                        unvisited.append(node)

    def deliver(
        self, source: Node, edges: Sequence[Edge | None], results: Sequence[Tensor | None]
    ) -> None:
        tensors, arrays, dependencies = self.tensors, self.arrays, self.dependencies
        index = -1
        for edge in edges:
            index += 1
            if edge is None:
                continue
            node, output, shape, element, backend = edge
            grad = results[index]
            if grad is not None:
                if (
                    grad._data.shape != shape
                    or grad._dtype is not element
                    or grad._storage.backend is not backend
                ):
                    grad = _conform(source, index, edge, grad)
                if arrays and node in arrays:
                    tensors[node] = [as_tensor(*arrays.pop(node)) + grad]
                elif node in tensors:
                    slots = tensors[node]
                    earlier = slots[output]
                    slots[output] = grad if earlier is None else earlier + grad
                elif node._output_count == 1:
                    tensors[node] = [grad]
                else:
                    tensors[node] = slots = [None] * node._output_count
                    slots[output] = grad
            if dependencies[node] > 1:
                dependencies[node] -= 1
            elif node._edges:
                heappush(self.ready, (-node._sequence, node))  # `heap_entry`, without the call.
            else:
                heappush(self.ready, heap_entry(node))

    def clear(self) -> None:
        self.tensors.clear()
        self.arrays.clear()


def heap_entry(node: Node) -> tuple[int, Node]:
    """A node's entry in `InputBuffers.ready`."""
    return -node._sequence if node._edges else _FIRST - node._sequence, node


def as_tensor(grad: Array, key: TensorKey) -> Tensor:
    """A copy of a gradient array, because several nodes may have been given the one array."""
    owner = copy = grad.copy("K")
    if copy.strides != key.strides:  # It has gaps, or NumPy's strides for dimensions of size one.
        last = sum((size - 1) * step for size, step in zip(key.shape, key.strides, strict=True))
        owner = np.zeros(last // grad.itemsize + 1, grad.dtype)
        copy = HOST.view(owner, grad.dtype, key.shape, key.strides, 0)
        copy[...] = grad
    tensor = wrap(copy, key.dtype, Storage(owner, HOST))
    tensor._tensor_key = key
    return tensor


def conformed(
    node: Node, edges: Sequence[Edge | None], results: Sequence[Tensor | None]
) -> Gradients:
    return [
        None if edge is None or grad is None else _conform(node, index, edge, grad)
        for index, (edge, grad) in enumerate(zip(edges, results, strict=True))
    ]


def _conform(source: Node, index: int, edge: Edge, grad: Tensor) -> Tensor:
    """Undo broadcasting and promotion, and move a 0-d CPU operand's gradient to the CPU."""
    _, _, shape, element, backend = edge
    given = grad._data.shape
    if given != shape:
        if stretched_dims(shape, given) is None:
            problem = f"got {list(given)} but expected shape compatible with {list(shape)}"
            raise _invalid(source, index, problem)
        grad = summed_to(grad, shape)
    if grad._dtype is not element:
        grad = (grad if element.is_complex or not grad._dtype.is_complex else grad.real).to(element)
    if grad._storage.backend is not backend:
        if shape:
            raise _invalid(source, index, f"expected device {backend.label}, got {grad.device}")
        grad = grad.to(backend.device)
    return grad


def _invalid(source: Node, index: int, problem: str) -> RuntimeError:
    return RuntimeError(
        f"Function {source.name()} returned an invalid gradient at index {index} - {problem}"
    )

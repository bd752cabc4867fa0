"""The primitive that runs a chain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlab._backends import costs
from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._backends.interface import Backend
from tensorlab._base.sites import Site
from tensorlab._core.primitive import Primitive, Spec
from tensorlab._core.tensor_base import TensorBase
from tensorlab.compiler import _for_cpu as for_cpu
from tensorlab.compiler import _for_cuda as for_cuda
from tensorlab.compiler._chain import Chain, Reduction


class Launch:
    """One run of a chain. The lab reads `ops` and `source`."""

    def __init__(
        self,
        chain: Chain,
        reduction: Reduction | None,
        specs: Sequence[Spec],
        backend: Backend,
        ops: tuple[tuple[str, Site], ...],
        operands: Sequence[Any],
    ) -> None:
        self.chain = chain
        self.reduction = reduction
        self.specs = specs
        self.backend = backend
        self.ops = ops
        self.llvm_source = ""
        self._arrays = [each._data if isinstance(each, TensorBase) else each for each in operands]

    def on(self, operands: Sequence[Any]) -> Launch:
        """Another run, on operands that are laid out alike."""
        return Launch(self.chain, self.reduction, self.specs, self.backend, self.ops, operands)

    @property
    def source(self) -> str:
        """A simulated GPU shows what a real one would run."""
        if self.backend.is_gpu:
            return for_cuda.source(self.chain, self.reduction, self._arrays)
        return self.llvm_source


class Fused(Primitive):
    """It never makes a node: `FusedBackward` is attached afterwards."""

    outputs = None
    widens = False

    @staticmethod
    def rule(launch: Launch, *operands: Any) -> list[Spec]:
        return list(launch.specs)

    @staticmethod
    def cost(launch: Launch, *operands: Any) -> costs.Kind:
        return costs.Pointwise(len(launch.ops))

    @staticmethod
    def forward(xp: ArrayModule, launch: Launch, *operands: Array) -> list[Array]:
        backend = launch.backend
        results = [_empty(backend, spec) for spec in launch.specs]
        args = [each if isinstance(each, xp.ndarray) else float(each) for each in operands]
        if backend.is_gpu and not backend.simulated:
            for_cuda.run(launch.chain, launch.reduction, results, args)
        else:
            launch.llvm_source = for_cpu.run(launch.chain, launch.reduction, results, args)
        return results


def _empty(backend: Backend, spec: Spec) -> Array:
    assert spec.shape is not None
    if spec.order is None:
        return backend.empty(spec.shape, spec.dtype._numpy)
    dense = backend.empty(tuple([spec.shape[dim] for dim in spec.order]), spec.dtype._numpy)
    return dense.transpose(tuple(np.argsort(spec.order).tolist()))

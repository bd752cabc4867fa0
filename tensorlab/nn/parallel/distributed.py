"""`DistributedDataParallel`: a copy of the model in each process, kept in step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tensorlab import distributed
from tensorlab._base.devices import DeviceLike
from tensorlab._base.modes import modes
from tensorlab._tensor import Tensor
from tensorlab.nn.modules.module import Module
from tensorlab.nn.parallel._reducer import Reducer, bucketed, flat_buffer
from tensorlab.nn.parallel._replicas import map_tensors

__all__ = ["DistributedDataParallel"]

_BROADCAST_BYTES = 1 << 26


class DistributedDataParallel(Module):
    """Starts every rank from the first one's weights, and averages gradients during `backward`.

    Inputs are moved to `device_ids[0]`. As in PyTorch, `output_device` moves nothing.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike | None = None,
        *,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: distributed.ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        if device_ids is not None and len(device_ids) > 1:
            raise ValueError("device_ids can only be None or contain a single element.")
        if not any(each.requires_grad for each in module.parameters()):
            raise RuntimeError("DistributedDataParallel needs a parameter that requires a gradient")
        self.module, self.process_group = module, process_group
        self.device_ids, self.output_device = device_ids, output_device
        self.broadcast_buffers = broadcast_buffers
        self.require_backward_grad_sync = True
        self._buffers_are_due = True
        if init_sync:
            self._check_same_model()
            self._broadcast(
                [*module.parameters(), *(module.buffers() if broadcast_buffers else ())]
            )
        self.bucket_bytes_cap = (25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.gradient_as_bucket_view = gradient_as_bucket_view
        self._reducer = self._new_reducer()

    def _new_reducer(self) -> Reducer:
        return Reducer(
            {name: each for name, each in self.module.named_parameters() if each.requires_grad},
            self.process_group,
            self.bucket_bytes_cap,
            self.find_unused_parameters or self.static_graph,
            self.gradient_as_bucket_view,
        )

    def __getstate__(self) -> dict[str, Any]:
        if self.process_group not in (None, distributed.group.WORLD):
            raise RuntimeError(
                "DistributedDataParallel can be copied or pickled only with the default process "
                "group; use its .module instead"
            )
        return {**super().__getstate__(), "process_group": None, "_reducer": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._reducer = self._new_reducer()  # The copy's parameters have no hooks.

    def _check_same_model(self) -> None:
        own = [(tuple(each.shape), each.requires_grad) for each in self.module.parameters()]
        models: list[Any] = [None] * distributed.get_world_size(self.process_group)
        distributed.all_gather_object(models, own, self.process_group)
        for rank, other in enumerate(models):
            if other != models[0]:
                raise RuntimeError(
                    f"DistributedDataParallel expects the same model on every rank, but the "
                    f"parameters of rank {rank} differ from rank 0's in number, shape or freezing"
                )

    def _broadcast(self, tensors: list[Tensor]) -> None:
        first = distributed.get_process_group_ranks(self.process_group)[0]
        # Through `.data`, since a graph that is still in use may have saved a buffer.
        for bucket in bucketed([each.data for each in tensors], _BROADCAST_BYTES, _BROADCAST_BYTES):
            flat, slots = flat_buffer(bucket)
            is_source = distributed.get_rank() == first
            for slot, each in zip(slots, bucket, strict=True) if is_source else ():
                slot.copy_(each)
            distributed.broadcast(flat, first, self.process_group)
            for slot, each in () if is_source else zip(slots, bucket, strict=True):
                each.copy_(slot)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Let gradients add up on each rank; the first pass after the block averages them all."""
        outer, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = outer

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.broadcast_buffers and self._buffers_are_due:
            self._broadcast(list(self.module.buffers()))
        self._buffers_are_due = modes.grad_enabled and self.require_backward_grad_sync
        if modes.grad_enabled:
            self._reducer.arm(self.require_backward_grad_sync)
        if self.device_ids:
            device = self.device_ids[0]
            inputs, kwargs = map_tensors(lambda tensor: tensor.to(device), (inputs, kwargs))
        return self.module(*inputs, **kwargs)

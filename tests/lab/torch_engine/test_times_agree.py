"""The op table on simulated cards: a kernel takes the same modelled time on both engines.

Two launches are the same kernel when, in one row and one direction, they have the same name (after
`TORCH_NAMES`), and operands and results of the same shapes and dtypes, expanded along the same
dimensions. Both are in place or neither is, and transforms are along the same dimensions. Nothing
that the cost model says takes part in that.
"""

from contextlib import suppress
from dataclasses import replace
from unittest import mock

import pytest
import torch

import tensorlab
from tensorlab import lab
from tensorlab._backends.simulated import SimulatedGpu, parse_spec, simulated_gpus
from tensorlab.lab.sources._native.observer import NativeObserver
from tensorlab.lab.sources._torch.watch import reports
from tests.ops.table import all_cases
from tests.ops.table.case import Case, T
from tests.support.oracle import dtype_name, flatten

pytestmark = pytest.mark.filterwarnings("ignore")

# The table's tensors are tiny, so only on cards like these does their work decide the time.
SLOW_ARITHMETIC = {f"float{bits}_tflops": 1e-9 for bits in (16, 32, 64)}
SLOW_MEMORY = {"memory_gbps": 1e-6}
ONE_OF_EACH_KIND = """add sum softmax softmax_backward layer_norm layer_norm_backward batch_norm
    embedding embedding_backward index_select scatter index_add index_put copy cat sort fft_r2c mm
    bmm convolution convolution_backward linalg_qr linalg_solve_triangular
    scaled_dot_product_attention scaled_dot_product_attention_backward"""
# The table gives PyTorch its unfused attention, which has second derivatives.
FUSED_ATTENTION = [
    Case("nn.functional.scaled_dot_product_attention", *[T(2, 2, 6, 8)] * 3, is_causal=causal)
    for causal in (False, True)
]
TORCH_NAMES = {
    "index_put_impl": "index_put",
    "max_pool2d_with_indices": "max_pool2d",
    "embedding_dense_backward": "embedding_backward",
    "softmax_backward_data": "softmax_backward",
    "log_softmax_backward_data": "log_softmax_backward",
    "nll_loss_forward": "nll_loss",
    "scaled_dot_product_flash_attention_for_cpu": "scaled_dot_product_attention",
    "scaled_dot_product_flash_attention_for_cpu_backward": "scaled_dot_product_attention_backward",
}


def described(values):
    def one(tensor):
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        expanded = [size > 1 and not step for size, step in steps]
        return tuple(tensor.shape), dtype_name(tensor), expanded

    tensors = [t for t in flatten(values) if isinstance(t, tensorlab.Tensor | torch.Tensor)]
    return str(sorted(map(one, tensors)))


def launches(lib, cards):
    """The seconds on each card, by row, direction and kernel."""
    found, place, seconds, end = {}, [], [], SimulatedGpu.end

    def end_on_each_card(gpu, mark, work, watched):
        seconds[:] = [end(card, mark, work, True).seconds for card in cards]
        return end(gpu, mark, work, watched)

    def note(name, args, results, span):
        if place and span is not None and span.modelled:
            in_place = bool(args and results) and args[0] is results[0]
            dims = tuple(args[1]) if name.startswith("fft_") else None
            found[*place, name, described(args), described(results), in_place, dims] = [*seconds]

    def ours(self, name, backend, args, results, span, kept):
        note(name.removesuffix("_"), args, results, span)

    def theirs(op, device, span, args, results, launched=True):
        name = op.name.removeprefix("special_").removesuffix("_")
        note(TORCH_NAMES.get(name, name), args, results, span)

    with (
        mock.patch.object(SimulatedGpu, "end", end_on_each_card),
        mock.patch.object(NativeObserver, "kernel", ours),
        mock.patch.object(reports, "kernel", theirs),
        lab.record(engine=lib.__name__, simulate=1),
    ):
        for row, case in enumerate(all_cases() + FUSED_ATTENTION):
            dtype = case.dtypes[0]
            learns = bool(case.grads) and dtype.startswith(("float", "complex"))
            # A row that mixes in host tensors is refused on a GPU; the test counts what is left.
            with suppress(RuntimeError, TypeError):
                place[:] = row, "forward"
                result, leaves = case.run(lib, dtype, "cuda", learns)
                place.clear()
                outputs = [t for t in flatten(result) if getattr(t, "requires_grad", False)]
                weights = [lib.ones_like(each) for each in outputs]
                place[:] = row, "backward"
                if outputs and leaves:
                    lib.autograd.grad(outputs, leaves, weights, allow_unused=True)
    return found


def test_the_same_kernel_takes_the_same_time():
    t4 = replace(parse_spec("T4")[0], shortest_kernel_us=0)
    profiles = [replace(t4, **figures) for figures in (SLOW_ARITHMETIC, SLOW_MEMORY)]
    ours, theirs = (launches(lib, simulated_gpus(profiles)) for lib in (tensorlab, torch))
    same = [key for key in ours if key in theirs]
    apart = [key for key in same if ours[key] != pytest.approx(theirs[key], rel=0.1, abs=1e-6)]
    assert not apart, sorted({key[2] for key in apart})

    for direction, least in (("forward", 550), ("backward", 480)):
        assert len({row for row, way, *_ in same if way == direction}) >= least
    compared = {key[2] for key in same if max(ours[key]) > 1e-4}
    assert compared >= set(ONE_OF_EACH_KIND.split())

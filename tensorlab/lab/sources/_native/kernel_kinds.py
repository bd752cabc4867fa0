"""What the lab works out once for each kind of call: its FLOPs, and the results to look at."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tensorlab._base.precision import allows_tf32
from tensorlab._base.shapes import is_column
from tensorlab._ops.linalg import products
from tensorlab._ops.nn import attention_kernel, convolution_kernel, linear_loss
from tensorlab._ops.nn import recurrent_kernels as recurrent
from tensorlab.lab.sources._common.instrument import Instrument
from tensorlab.lab.sources._common.roofline import rate_product

if TYPE_CHECKING:
    from tensorlab._core.calls import Call
    from tensorlab._tensor import Tensor

# Those that multiply matrices, which are those that FLOP counters count.
_PRIMITIVES = (
    *(products.Mm, products.Addmm, products.Bmm, products.Baddbmm, products.Mv, products.Dot),
    *(convolution_kernel.Convolution, convolution_kernel.ConvolutionBackward),
    *(attention_kernel.Attention, attention_kernel.AttentionBackward),
    *(linear_loss.LinearLogsumexp, linear_loss.LinearLogsumexpBackward),
    *(recurrent.Lstm, recurrent.Gru, recurrent.Rnn),
    *(recurrent.LstmBackward, recurrent.GruBackward, recurrent.RnnBackward),
)
# By the op's name: from its arguments to its `costs.Kind`.
_PRODUCTS: dict[str, Callable[..., Any]] = {each.name: each.cost for each in _PRIMITIVES}


class KernelKind:
    """It holds no tensor, and becomes the tag of the call that is `kept`."""

    __slots__ = ("columns", "flops", "product", "squares")

    def __init__(
        self, op: str, args: Sequence[Any], results: Sequence[Tensor], kept: Call | None
    ) -> None:
        self.product: Any = _PRODUCTS[op](*args) if op in _PRODUCTS else None
        self.flops = 0 if self.product is None else self.product.product_flops
        self.columns: list[int] = []  # This and the next are positions among the results.
        self.squares: list[int] = []
        for at, result in enumerate(results):
            shape = result._data.shape
            if is_column(shape):
                self.columns.append(at)
            elif len(shape) > 1 and shape[-1] == shape[-2]:
                self.squares.append(at)
        if kept is not None:
            kept._observer_tag = self

    def rate(
        self, instrument: Instrument, gpu: Any, args: Sequence[Any], results: Sequence[Tensor]
    ) -> None:
        """For a product on a GPU."""
        precision = self.product.precision
        tf32 = precision is not None and allows_tf32(precision)
        card = gpu.profile if gpu.simulated else gpu.name
        rate_product(instrument, card, self.flops, (*args, *results), tf32, self)

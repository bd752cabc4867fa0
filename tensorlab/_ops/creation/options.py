"""The keyword arguments that every factory takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from tensorlab._backends.interface import Backend
from tensorlab._backends.registry import backend_for
from tensorlab._base import dtypes, layouts
from tensorlab._base.devices import DeviceLike
from tensorlab._base.shapes import Order, Shape, check_shape, inverse_order
from tensorlab._core.dispatch import create
from tensorlab._core.operands import expect_tensor
from tensorlab._core.primitive import Primitive, Spec
from tensorlab._ops.placement.copies import order_for

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


class Options(TypedDict, total=False):
    dtype: dtypes.dtype | type | None
    device: DeviceLike | None
    requires_grad: bool
    pin_memory: bool
    layout: layouts.layout | None
    memory_format: layouts.memory_format | None
    out: Tensor | None


class Request(NamedTuple):
    """A tensor that a factory has been asked for."""

    backend: Backend
    spec: Spec
    options: Options

    def run(self, op: type[Primitive], *args: Any) -> Tensor:
        """Make it with a primitive whose first argument is the `Spec`."""
        return self.deliver(create(op, self.backend, self.spec, *args))

    def deliver(self, made: Tensor) -> Tensor:
        options = self.options
        if not options:
            return made
        if options.get("pin_memory"):
            made = made.pin_memory()
        if (out := options.get("out")) is not None:
            made = out.resize_(made.shape).copy_(made)
        return made.requires_grad_() if options.get("requires_grad") else made


def request(
    op: str,
    shape: Shape,
    options: Options,
    element: dtypes.dtype | None = None,
    source: Tensor | None = None,
    order: Order = None,
) -> Request:
    """Settle the options. What they leave open comes from `out`, `source`, then the defaults."""
    where = None
    if options:
        if not options.keys() <= Options.__optional_keys__:
            unknown = min(options.keys() - Options.__optional_keys__)
            raise TypeError(f"{op}() got an unexpected keyword argument '{unknown}'")
        layouts.check_layout(options.get("layout"))
        where, given = options.get("device"), options.get("dtype")
        if given is not None:
            element = dtypes.as_dtype(given)
        if (out := options.get("out")) is not None:
            expect_tensor(out, op, "out")
            if given is not None and element is not out._dtype:
                raise RuntimeError(
                    f"{op}: dtype {element} does not match that of out, {out._dtype}"
                )
            source, element = out, out._dtype
        if (memory_format := options.get("memory_format")) is not None:
            order = layouts.format_order(memory_format, len(shape))
    if source is None:
        backend, element = backend_for(where), element or dtypes.get_default_dtype()
    else:
        backend = source._storage.backend if where is None else backend_for(where)
        element = element or source._dtype
    return Request(backend, Spec(check_shape(shape), element, order), options)


def request_like(op: str, input: Tensor, options: Options) -> Request:
    """`request`, following a tensor's shape, layout, dtype and device."""
    expect_tensor(input, op)
    order = order_for(input, options.pop("memory_format", None))
    return request(op, input._data.shape, options, None, input, order)


class Factory(Primitive):
    """A primitive whose first argument is the `Spec` of its result."""

    widens = False

    @staticmethod
    def rule(spec: Spec, *parameters: Any) -> Spec:
        return spec


def laid_out(spec: Spec, make: Callable[[Shape], Any]) -> Any:
    """An array for the spec from `make(shape)`, whose C order becomes the order in memory."""
    assert spec.shape is not None
    if spec.order is None:
        return make(spec.shape)
    return make(tuple(spec.shape[dim] for dim in spec.order)).transpose(inverse_order(spec.order))

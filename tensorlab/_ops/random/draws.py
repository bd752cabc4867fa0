"""Tensors of independent samples whose parameters are plain numbers: new, or filled in place."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._base import dtypes
from tensorlab._base.shapes import as_ints
from tensorlab._core.primitive import Spec
from tensorlab._core.tensor_base import has_order, order_of
from tensorlab._core.writes import apply_into
from tensorlab._ops.arguments import Ints
from tensorlab._ops.creation.filled import number_of
from tensorlab._ops.creation.options import (
    Factory,
    Options,
    Request,
    laid_out,
    request,
    request_like,
)
from tensorlab._ops.random.generators import Generator, source_for
from tensorlab._ops.random.sources import Source

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor

Sampler = Callable[[ArrayModule, Source, int], Array]  # Draws so many values, as a flat array.


class Draw(Factory):
    """Samples, in the order of the result's memory. `a` is the tensor that they overwrite."""

    @staticmethod
    def forward(xp: ArrayModule, spec: Spec, source: Source, sample: Sampler, a: Array) -> Array:
        return laid_out(spec, lambda shape: sample(xp, source, math.prod(shape)).reshape(shape))

    @staticmethod
    def grad_a(grad: Tensor) -> Tensor:
        return grad.new_zeros(grad.shape)


class Uniform(Draw): ...


class Normal(Draw): ...


class Random(Draw): ...


class Randperm(Draw): ...


class Bernoulli(Draw): ...


class Exponential(Draw): ...


class Cauchy(Draw): ...


class Geometric(Draw): ...


class LogNormal(Draw): ...


def _new(op: type[Draw], wanted: Request, generator: Generator | None, sample: Sampler) -> Tensor:
    return wanted.run(op, source_for(wanted.backend, generator), sample, None)


def fill(op: type[Draw], input: Tensor, generator: Generator | None, sample: Sampler) -> Tensor:
    spec = Spec(input._data.shape, input._dtype, order_of(input))
    return apply_into(input, op, spec, source_for(input._storage.backend, generator), sample, input)


def working_type(op: str, element: dtypes.dtype, complex_too: bool = False) -> Any:
    """The NumPy float type that samples of a dtype are drawn in."""
    if not element.is_floating_point and not (complex_too and element.is_complex):
        raise NotImplementedError(f'"{op}" not implemented for {element}: it needs a float dtype')
    return dtypes.accumulation_dtype(element.to_real())._numpy.type


def _by_parts(element: dtypes.dtype, sample: Sampler) -> Sampler:
    """For a complex dtype, draw the real and imaginary parts in turn."""
    if not element.is_complex:
        return sample
    part, whole = element.to_real()._numpy, element._numpy
    return lambda xp, source, count: sample(xp, source, 2 * count).astype(part).view(whole)


def _uniform(element: dtypes.dtype, low: float, high: float) -> Sampler:
    working, stored = working_type("uniform", element, True), element.to_real()._numpy.type
    largest = float(np.finfo(working).max) if stored is working else dtypes.finfo(element).max
    if not -largest <= low <= high <= largest or high - low > largest:
        raise RuntimeError(
            f"uniform_ expects a [from, to) range that fits in {element}, got from={low}, to={high}"
        )

    def sample(xp: ArrayModule, source: Source, count: int) -> Array:
        values = source.uniform(xp, count, working)
        if (low, high) == (0, 1) and stored is working:
            return values
        # Rounding once, as a fused multiply-add does, gives PyTorch's last bit.
        wide = values.astype(np.float64, copy=False)
        wide *= float(working(high) - working(low))
        wide += float(working(low))
        values = wide.astype(working, copy=False).astype(stored, copy=False)
        xp.copyto(values, stored(low), where=values == stored(high))
        return values

    return _by_parts(element, sample)


def rand(
    *sizes: Ints,
    size: Ints | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Numbers drawn evenly from [0, 1)."""
    wanted = request("rand", as_ints(sizes or size), options)
    return _new(Uniform, wanted, generator, _uniform(wanted.spec.dtype, 0, 1))


def rand_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """`rand`, with the input's shape, layout, dtype and device."""
    wanted = request_like("rand_like", input, options)
    return _new(Uniform, wanted, generator, _uniform(wanted.spec.dtype, 0, 1))


def _lower_bound(op: str, given: Any, keywords: dict[str, Any]) -> Any:
    """`from` is a keyword of Python's, so it can only arrive in a dictionary."""
    low = keywords.pop("from", given)
    if keywords:
        raise TypeError(f"{op}() got an unexpected keyword argument '{next(iter(keywords))}'")
    return low


def uniform_(
    input: Tensor,
    from_: float = 0,
    to: float = 1,
    *,
    generator: Generator | None = None,
    **keywords: float,
) -> Tensor:
    """Fill with numbers drawn evenly from [from, to)."""
    low, high = (number_of(x, "uniform_") for x in (_lower_bound("uniform_", from_, keywords), to))
    return fill(Uniform, input, generator, _uniform(input._dtype, low, high))


def normal_sampler(element: dtypes.dtype, mean: float, std: float, dense: bool) -> Sampler:
    working_type("normal", element, True)
    if not std >= 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {std}")
    scale = std / math.sqrt(2) if element.is_complex else std

    def sample(xp: ArrayModule, source: Source, count: int) -> Array:
        values = source.normal(xp, count, element.to_real()._numpy, dense)
        return values if (mean, scale) == (0, 1) else values * scale + mean

    return _by_parts(element, sample)


def new_normal(wanted: Request, mean: float, std: float, generator: Generator | None) -> Tensor:
    sample = normal_sampler(wanted.spec.dtype, mean, std, wanted.spec.order is None)
    return _new(Normal, wanted, generator, sample)


def randn(
    *sizes: Ints,
    size: Ints | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Numbers from the normal distribution of mean 0 and variance 1."""
    return new_normal(request("randn", as_ints(sizes or size), options), 0, 1, generator)


def randn_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """`randn`, with the input's shape, layout, dtype and device."""
    return new_normal(request_like("randn_like", input, options), 0, 1, generator)


def normal_(
    input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers from a normal distribution."""
    mean, std = number_of(mean, "normal_"), number_of(std, "normal_")
    return fill(Normal, input, generator, normal_sampler(input._dtype, mean, std, has_order(input)))


def _whole_numbers(op: str, element: dtypes.dtype) -> tuple[int, int]:
    """The lowest whole number of a dtype, and the last before they start to have gaps."""
    if element.is_complex:
        raise NotImplementedError(f'"{op}" not implemented for {element}')
    if element.is_floating_point:
        limits = dtypes.finfo(element)
        return max(int(limits.min), -(1 << 63)), int(2 / limits.eps)
    if element is dtypes.bool_:
        return 0, 1
    return dtypes.iinfo(element).min, dtypes.iinfo(element).max


def _integers(op: str, element: dtypes.dtype, low: int, high: int | None) -> Sampler:
    lowest, highest = _whole_numbers(op, element)
    low, high = operator.index(low), highest + 1 if high is None else operator.index(high)
    if low >= high:
        raise RuntimeError(f"{op} expects 'from' to be less than 'to', got from={low}, to={high}")
    if low < lowest or high - 1 > (-lowest if element.is_floating_point else highest):
        raise RuntimeError(f"{op}: the range [{low}, {high}) is out of bounds for {element}")
    return lambda xp, source, count: source.integers(xp, count, low, high - low)


def randint(
    low: Any = None,
    high: Any = None,
    size: Ints | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Integers drawn evenly from [low, high). In `randint(high, size)`, low is 0."""
    if size is None:
        high, size = None, high
    if high is None:
        low, high = None, low
    if high is None or not isinstance(size, (tuple, list)):
        raise TypeError("randint() takes (high, size) or (low, high, size), with size a tuple")
    wanted = request("randint", as_ints(size), options, dtypes.int64)
    return _new(Random, wanted, generator, _integers("randint", wanted.spec.dtype, low or 0, high))


def randint_like(
    input: Tensor,
    low: Any = None,
    high: Any = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randint`, with the input's shape, layout, dtype and device."""
    if high is None:
        low, high = None, operator.index(low)
    wanted = request_like("randint_like", input, options)
    sample = _integers("randint_like", wanted.spec.dtype, low or 0, high)
    return _new(Random, wanted, generator, sample)


def random_(
    input: Tensor, *bounds: int | None, generator: Generator | None = None, **keywords: int | None
) -> Tensor:
    """Fill with integers drawn evenly from [from, to), from [0, to), or from all that fit."""
    if "to" in keywords:
        bounds = (*bounds, keywords.pop("to"))
    if len(bounds) > 2:
        raise TypeError(f"random_() takes at most 'from' and 'to', got {len(bounds)} bounds")
    low = _lower_bound("random_", bounds[0] if len(bounds) == 2 else 0, keywords)
    high = bounds[-1] if bounds else None
    if not bounds and not low and input._dtype in (dtypes.int32, dtypes.float32):
        span = _whole_numbers("random_", input._dtype)[1] + 1
        return fill(Random, input, generator, lambda xp, source, n: source.words(xp, n) % span)
    return fill(Random, input, generator, _integers("random_", input._dtype, low, high))


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """The integers below `n`, in a random order."""
    wanted = request("randperm", (operator.index(n),), options, dtypes.int64)
    if n - 1 > _whole_numbers("randperm", wanted.spec.dtype)[1]:
        raise RuntimeError(f"randperm: n={n} is too large for {wanted.spec.dtype}")
    return _new(Randperm, wanted, generator, lambda xp, source, n: source.permutation(xp, n))


def _check(holds: bool, op: str, wanted: str, given: float) -> None:
    if not holds:
        raise RuntimeError(f"{op} expects {wanted}, but got {given}")


def fill_bernoulli(input: Tensor, p: float, generator: Generator | None) -> Tensor:
    _check(0 <= p <= 1, "bernoulli_", "p to be in [0, 1]", p)
    return fill(Bernoulli, input, generator, lambda xp, source, n: source.bernoulli(xp, n, p))


def exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with waiting times at the rate `lambd`."""
    _check(lambd > 0, "exponential_", "lambda > 0.0", lambd)
    working_type("exponential", input._dtype)
    return fill(
        Exponential,
        input,
        generator,
        lambda xp, source, n: source.exponential(xp, n) / lambd,
    )


def cauchy_(
    input: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers from a Cauchy distribution."""
    _check(sigma > 0, "cauchy_", "sigma > 0.0", sigma)
    working_type("cauchy", input._dtype)

    def sample(xp: ArrayModule, source: Source, count: int) -> Array:
        return median + sigma * xp.tan(math.pi * (source.uniform(xp, count, np.float64) - 0.5))

    return fill(Cauchy, input, generator, sample)


def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to the first success, each of probability `p`."""
    _check(0 < p < 1, "geometric_", "p to be in (0, 1)", p)

    def sample(xp: ArrayModule, source: Source, count: int) -> Array:
        return xp.ceil(xp.log(source.uniform(xp, count, np.float64)) / math.log1p(-p))

    return fill(Geometric, input, generator, sample)


def log_normal_(
    input: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers whose logarithm is normal, of this mean and deviation."""
    _check(std > 0, "log_normal_", "std > 0.0", std)
    working_type("log_normal", input._dtype)
    normal = normal_sampler(dtypes.float64, mean, std, dense=False)
    return fill(LogNormal, input, generator, lambda xp, source, n: xp.exp(normal(xp, source, n)))

"""Functions with an inverse and a Jacobian, for making one distribution from another."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

import tensorlab
from tensorlab._tensor import Tensor
from tensorlab.distributions import constraints
from tensorlab.distributions.distribution import Sizes
from tensorlab.distributions.utils import Parameter, _sum_rightmost, broadcast_all
from tensorlab.nn import functional

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "ComposeTransform",
    "ExpTransform",
    "IndependentTransform",
    "LowerCholeskyTransform",
    "PowerTransform",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StickBreakingTransform",
    "TanhTransform",
    "Transform",
    "identity_transform",
]


class Transform:
    """A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`, `domain` and `codomain`.

    With `cache_size=1` the last pair is kept, so that inverting a draw is exact.
    """

    bijective = False
    domain: Any
    codomain: Any
    sign: Any  # Of the slope, for functions of one number.
    _cache_size = 0
    _cached_x_y: tuple[Any, Any] = (None, None)

    def __init__(self, cache_size: int = 0) -> None:
        self._start_cache(cache_size)
        super().__init__()  # A transform with weights is a Module too.

    def _start_cache(self, cache_size: int) -> None:
        if cache_size not in (0, 1):
            raise ValueError("cache_size must be 0 or 1")
        self._cache_size, self._cached_x_y = cache_size, (None, None)

    @property
    def inv(self) -> Transform:
        """The inverse transform."""
        return _Inverse(self)

    @property
    def event_dim(self) -> int:
        """How many trailing dimensions are transformed together."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("use either .domain.event_dim or .codomain.event_dim: they differ")
        return self.domain.event_dim

    def with_cache(self, cache_size: int = 1) -> Transform:
        """This transform, keeping its last pair or not."""
        twin = copy.copy(self)
        twin._start_cache(cache_size)
        return twin

    def __call__(self, x: Tensor) -> Tensor:
        y = self._cached_x_y[1] if x is self._cached_x_y[0] else self._call(x)
        return self._remembered(x, y)[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        x = self._cached_x_y[0] if y is self._cached_x_y[1] else self._inverse(y)
        return self._remembered(x, y)[0]

    def _remembered(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if self._cache_size:
            self._cached_x_y = x, y
        return x, y

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{self} must define _call()")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{self} has no inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of how much volume is stretched, at `y = self(x)`."""
        raise NotImplementedError(f"{self} has no Jacobian determinant")

    def forward_shape(self, shape: Sizes) -> Sizes:
        """The result's shape, given the argument's."""
        return shape

    def inverse_shape(self, shape: Sizes) -> Sizes:
        """The argument's shape, given the result's."""
        return shape

    def __eq__(self, other: object) -> bool:
        if type(self) is not type(other):
            return False
        ours, theirs = (
            {k: v for k, v in vars(it).items() if not k.startswith("_cache")}
            for it in (self, other)
        )
        return ours.keys() == theirs.keys() and all(_same(ours[k], theirs[k]) for k in ours)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _same(a: Any, b: Any) -> bool:
    return a is b or bool(equal.all() if isinstance(equal := a == b, Tensor) else equal)


def _widened(constraint: Any, dims: int) -> constraints.Constraint:
    return constraints.independent(constraint, dims) if dims else constraint


class _Inverse(Transform):
    def __init__(self, forward: Transform) -> None:
        self._forward, self.bijective = forward, forward.bijective

    domain = property(lambda self: self._forward.codomain)
    codomain = property(lambda self: self._forward.domain)
    sign = property(lambda self: self._forward.sign)

    @property
    def inv(self) -> Transform:
        return self._forward

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._forward.with_cache(cache_size).inv

    def _call(self, x: Tensor) -> Tensor:
        return self._forward._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sizes) -> Sizes:
        return self._forward.inverse_shape(shape)

    def inverse_shape(self, shape: Sizes) -> Sizes:
        return self._forward.forward_shape(shape)


class ComposeTransform(Transform):
    """Several transforms, the first applied first."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache() if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in parts)
        first, last = (parts[0].domain, parts[-1].codomain) if parts else (constraints.real,) * 2
        needed = gained = 0
        for part in parts:
            needed = max(needed, part.domain.event_dim - gained)
            gained += part.codomain.event_dim - part.domain.event_dim
        self.domain = _widened(first, needed - first.event_dim)
        self.codomain = _widened(last, needed + gained - last.event_dim)

    sign = property(lambda self: math.prod(part.sign for part in self.parts))

    def _call(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part(value), self.parts, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part.inv(value), reversed(self.parts), y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total, event_dim = (
            _sum_rightmost(tensorlab.zeros_like(x), self.domain.event_dim),
            self.domain.event_dim,
        )
        for count, part in enumerate(self.parts, 1):
            after, spare = (
                y if count == len(self.parts) else part(x),
                event_dim - part.domain.event_dim,
            )
            total = total + _sum_rightmost(part.log_abs_det_jacobian(x, after), spare)
            x, event_dim = after, spare + part.codomain.event_dim
        return total

    def forward_shape(self, shape: Sizes) -> Sizes:
        return functools.reduce(lambda it, part: part.forward_shape(it), self.parts, shape)

    def inverse_shape(self, shape: Sizes) -> Sizes:
        return functools.reduce(
            lambda it, part: part.inverse_shape(it), reversed(self.parts), shape
        )

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ComposeTransform)
            and self.parts == other.parts
            and self.domain.event_dim == other.domain.event_dim
        )

    __hash__ = Transform.__hash__


identity_transform = ComposeTransform([])


class IndependentTransform(ComposeTransform):
    """Counts more trailing dimensions as one event, and sums the Jacobian's logarithm over them."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = (
            base_transform,
            reinterpreted_batch_ndims,
        )
        self.domain = _widened(self.domain, reinterpreted_batch_ndims)
        self.codomain = _widened(self.codomain, reinterpreted_batch_ndims)


class ReshapeTransform(Transform):
    """Reshapes the trailing dimensions."""

    bijective = True

    def __init__(self, in_shape: Sizes, out_shape: Sizes, cache_size: int = 0) -> None:
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError("in_shape and out_shape have different numbers of elements")
        super().__init__(cache_size)
        self.in_shape, self.out_shape = tensorlab.Size(in_shape), tensorlab.Size(out_shape)

    domain = property(lambda self: _widened(constraints.real, len(self.in_shape)))
    codomain = property(lambda self: _widened(constraints.real, len(self.out_shape)))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.ndim - len(self.in_shape)])

    def forward_shape(self, shape: Sizes) -> Sizes:
        return (*shape[: len(shape) - len(self.in_shape)], *self.out_shape)

    def inverse_shape(self, shape: Sizes) -> Sizes:
        return (*shape[: len(shape) - len(self.out_shape)], *self.in_shape)


class _Rising(Transform):
    bijective, sign, domain = True, 1, constraints.real


class ExpTransform(_Rising):
    """`exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Rising):
    """`sigmoid(x)`, kept off 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -functional.softplus(-x) - functional.softplus(x)


def _inside_unit(value: Tensor) -> Tensor:
    limits = tensorlab.finfo(value.dtype)
    return value.clamp(limits.tiny, 1 - limits.eps)


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return functional.softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.logsigmoid(x)


class TanhTransform(_Rising):
    """`tanh(x)`. Use `cache_size=1`: it rounds to ±1, which has no inverse."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - x - functional.softplus(-2 * x))


class _Broadcasting(Transform):
    bijective = True

    def forward_shape(self, shape: Sizes) -> Sizes:
        public = (value for name, value in vars(self).items() if not name.startswith("_"))
        return tensorlab.broadcast_shapes(
            tuple(shape), *(it.shape for it in public if isinstance(it, Tensor))
        )

    inverse_shape = forward_shape


class AffineTransform(_Broadcasting):
    """`loc + scale * x`."""

    def __init__(
        self, loc: Parameter, scale: Parameter, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim

    domain = codomain = property(lambda self: _widened(constraints.real, self._event_dim))

    @property
    def sign(self) -> Any:
        return (
            self.scale.sign()
            if isinstance(self.scale, Tensor)
            else (self.scale > 0) - (self.scale < 0)
        )

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(broadcast_all(y, self.scale)[1].abs().log(), self._event_dim)


class PowerTransform(_Broadcasting):
    """`x ** exponent`."""

    domain = codomain = constraints.positive

    def __init__(self, exponent: Parameter, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    sign = property(lambda self: self.exponent.sign())

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class AbsTransform(Transform):
    """`abs(x)`."""

    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(Transform):
    """`softmax(x)`, which is not one-to-one."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(Transform):
    """One-to-one from `n` reals to `n + 1` probabilities: each takes a share of what is left."""

    domain, codomain, bijective = constraints.real_vector, constraints.simplex, True

    def _offsets(self, x: Tensor) -> Tensor:
        """What makes zeros give equal probabilities."""
        return tensorlab.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _call(self, x: Tensor) -> Tensor:
        shares = _inside_unit((x - self._offsets(x)).sigmoid())
        left = functional.pad((1 - shares).cumprod(-1), (1, 0), value=1)
        return functional.pad(shares, (0, 1), value=1) * left

    def _inverse(self, y: Tensor) -> Tensor:
        taken = y[..., :-1]
        left = (1 - taken.cumsum(-1)).clamp(min=tensorlab.finfo(y.dtype).tiny)
        return taken.log() - left.log() + self._offsets(taken)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (functional.logsigmoid(self._offsets(x) - x) + y[..., :-1].log()).sum(-1)

    def forward_shape(self, shape: Sizes) -> Sizes:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: Sizes) -> Sizes:
        return (*shape[:-1], shape[-1] - 1)


class LowerCholeskyTransform(Transform):
    """A matrix's lower triangle, with the exponential of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()

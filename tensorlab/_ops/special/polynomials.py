"""Orthogonal polynomials, by their three-term recurrences. As in PyTorch, none has a gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from tensorlab._backends.array_module import Array, ArrayModule
from tensorlab._core.dispatch import apply
from tensorlab._core.operands import Operand
from tensorlab._core.writes import with_out
from tensorlab._ops.pointwise.forms import (
    RealFloating,
)

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


MAX_DEGREE = 100_000


class Family(NamedTuple):
    first: Callable[[Array], Array]  # Degree one; degree zero is the constant one.
    step: Callable[[Array, int, Array, Array], Array]  # From x and degrees k and k - 1, to k + 1.
    shifted: bool = False  # Defined on [0, 1] in place of [-1, 1].


class Polynomial(RealFloating):
    no_gradient = ("x", "n")
    syncs = True  # The host counts up to the highest degree.

    @staticmethod
    def forward(xp: ArrayModule, x: Array, n: Array, family: Family) -> Array:
        x, n = xp.asarray(x), xp.trunc(xp.asarray(n))
        if family.shifted:
            x = 2 * x - 1
        n = xp.where(xp.isfinite(n), n, -1)
        highest = xp.read_count(xp.minimum(n.max(), 2.0**62)) if n.size else 0
        if highest > MAX_DEGREE:
            raise RuntimeError(f"a polynomial's degree may be at most {MAX_DEGREE}, got {highest}")
        before, current = xp.ones_like(x), family.first(x)
        result = xp.where(n == 0, before, 0)
        for degree in range(1, highest + 1):
            result = xp.where(n == degree, current, result)
            before, current = current, family.step(x, degree, current, before)
        return result


def _published(name: str, title: str, family: Family) -> Callable[..., Tensor]:
    def function(input: Operand, n: Operand) -> Tensor:
        return apply(Polynomial, input, n, family)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The {title}, of degree `n`."
    return with_out(function)


def _chebyshev(kind: str, slope: int, offset: int, shifted: bool = False) -> Callable[..., Tensor]:
    family = Family(lambda x: slope * x + offset, lambda x, k, p, q: 2 * x * p - q, shifted)
    name = "shifted_" * shifted + f"chebyshev_polynomial_{kind}"
    return _published(name, "shifted " * shifted + f"Chebyshev polynomial {kind.upper()}", family)


chebyshev_polynomial_t = _chebyshev("t", 1, 0)
chebyshev_polynomial_u = _chebyshev("u", 2, 0)
chebyshev_polynomial_v = _chebyshev("v", 2, -1)
chebyshev_polynomial_w = _chebyshev("w", 2, 1)
shifted_chebyshev_polynomial_t = _chebyshev("t", 1, 0, shifted=True)
shifted_chebyshev_polynomial_u = _chebyshev("u", 2, 0, shifted=True)
shifted_chebyshev_polynomial_v = _chebyshev("v", 2, -1, shifted=True)
shifted_chebyshev_polynomial_w = _chebyshev("w", 2, 1, shifted=True)
hermite_polynomial_h = _published(
    "hermite_polynomial_h",
    "physicists' Hermite polynomial",
    Family(lambda x: 2 * x, lambda x, k, p, q: 2 * x * p - 2 * k * q),
)
hermite_polynomial_he = _published(
    "hermite_polynomial_he",
    "probabilists' Hermite polynomial",
    Family(lambda x: x, lambda x, k, p, q: x * p - k * q),
)
laguerre_polynomial_l = _published(
    "laguerre_polynomial_l",
    "Laguerre polynomial",
    Family(lambda x: 1 - x, lambda x, k, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1)),
)
legendre_polynomial_p = _published(
    "legendre_polynomial_p",
    "Legendre polynomial",
    Family(lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1)),
)

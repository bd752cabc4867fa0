"""Normal distributions of vectors."""

# `arg_constraints` is no ClassVar, since a subclass may make it a property.
# ruff: noqa: RUF012

from __future__ import annotations

from typing import Any

import tensorlab
from tensorlab._tensor import Tensor
from tensorlab.distributions import constraints
from tensorlab.distributions._located import HALF_LOG_TAU
from tensorlab.distributions.distribution import Distribution, Sizes
from tensorlab.distributions.utils import broadcast_all, lazy_property


def half_log_det(factor: Tensor) -> Tensor:
    return factor.diagonal(0, -2, -1).log().sum(-1)


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix @ vector.unsqueeze(-1)).squeeze(-1)


def whitened_square(factor: Tensor, vector: Tensor) -> Tensor:
    """The squared length of `inverse(factor) @ vector`, for a lower-triangular factor."""
    solve = tensorlab.linalg.solve_triangular
    if factor.ndim > 2:
        return solve(factor, vector.unsqueeze(-1), upper=False).square().sum((-2, -1))
    columns = vector.reshape(-1, vector.shape[-1]).T  # One solve, with no copy of the factor each.
    return solve(factor, columns, upper=False).square().sum(0).reshape(vector.shape[:-1])


class Gaussian(Distribution):
    support = constraints.real_vector
    has_rsample = True
    loc: Tensor

    def _factor(self) -> Tensor:
        """The covariance's Cholesky factor, not yet broadcast over the batch."""
        raise NotImplementedError

    def _for_each(self, matrix: Tensor) -> Tensor:
        return matrix.expand((*self.batch_shape, *matrix.shape[-2:]))

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._for_each(self._factor())

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._for_each(self._factor() @ self._factor().mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return self._for_each(tensorlab.cholesky_inverse(self._factor()))

    def expand(self, batch_shape: Sizes, _instance: Any = None) -> Any:
        twin = super().expand(batch_shape, _instance)
        for name in {"scale_tril", "covariance_matrix", "precision_matrix"} & vars(self).keys():
            vars(twin)[name] = twin._for_each(vars(self)[name])
        return twin


class MultivariateNormal(Gaussian):
    """Given by `loc`, and one of the covariance, its inverse and its Cholesky factor."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        offered = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        given = {name: matrix for name, matrix in offered.items() if matrix is not None}
        if len(given) != 1:
            raise ValueError(f"Exactly one of {', '.join(offered)} must be specified")
        ((name, matrix),) = given.items()
        if loc.ndim < 1 or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(
                f"expected loc of shape (*, n) and {name} of shape (*, n, n), but got "
                f"{list(loc.shape)} and {list(matrix.shape)}"
            )
        batch = tensorlab.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc, vars(self)[name] = loc.expand((*batch, -1)), matrix.expand((*batch, -1, -1))
        super().__init__(batch, loc.shape[-1:], validate_args)
        if precision_matrix is not None:  # Reversed, its factor is the inverse of the one wanted.
            inverse = tensorlab.linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT
            identity = matrix.new_ones(loc.shape[-1]).diag()
            matrix = tensorlab.linalg.solve_triangular(inverse, identity, upper=False)
        self._tril = matrix if covariance_matrix is None else tensorlab.linalg.cholesky(matrix)

    def _factor(self) -> Tensor:
        return self._tril

    @property
    def variance(self) -> Tensor:
        return self._tril.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.loc + _times(
            self._tril, self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        )

    def log_prob(self, value: Tensor) -> Tensor:
        distance = whitened_square(self._tril, self._checked(value) - self.loc)
        return -distance / 2 - half_log_det(self._tril) - self.event_shape[0] * HALF_LOG_TAU

    def entropy(self) -> Tensor:
        return (half_log_det(self._tril) + self.event_shape[0] * (0.5 + HALF_LOG_TAU)).expand(
            self.batch_shape
        )


class LowRankMultivariateNormal(Gaussian):
    """Has the covariance `cov_factor @ cov_factor.T + diag(cov_diag)`, and never forms it."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        if loc.ndim < 1 or not loc.shape[-1:] == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]:
            raise ValueError("expected loc (*, n), cov_factor (*, n, rank) and cov_diag (*, n)")
        wide_loc, self.cov_factor, wide_diag = broadcast_all(
            loc[..., None], cov_factor, cov_diag[..., None]
        )
        self.loc, self.cov_diag = wide_loc[..., 0], wide_diag[..., 0]
        super().__init__(self.loc.shape[:-1], loc.shape[-1:], validate_args)
        # Woodbury's identity needs only this rank-by-rank factor.
        self._scaled = cov_factor.mT / cov_diag.unsqueeze(-2)
        identity = loc.new_ones(cov_factor.shape[-1]).diag()
        self._small = tensorlab.linalg.cholesky(self._scaled @ cov_factor + identity)

    def _factor(self) -> Tensor:
        return tensorlab.linalg.cholesky(
            self.cov_factor @ self.cov_factor.mT + self.cov_diag.diag_embed()
        )

    def _log_normalizer(self) -> Tensor:
        return (
            half_log_det(self._small)
            + self.cov_diag.log().sum(-1) / 2
            + self.event_shape[0] * HALF_LOG_TAU
        )

    @property
    def variance(self) -> Tensor:
        return self.cov_factor.square().sum(-1) + self.cov_diag

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        shared = self.loc.new_empty((*shape[:-1], self.cov_factor.shape[-1])).normal_()
        own = self.loc.new_empty(shape).normal_()
        return self.loc + _times(self.cov_factor, shared) + self.cov_diag.sqrt() * own

    def log_prob(self, value: Tensor) -> Tensor:
        offset = self._checked(value) - self.loc
        explained = whitened_square(self._small, _times(self._scaled, offset))
        return (explained - (offset.square() / self.cov_diag).sum(-1)) / 2 - self._log_normalizer()

    def entropy(self) -> Tensor:
        return self._log_normalizer() + self.event_shape[0] / 2

"""Transforms from all the reals onto a constraint's set, for optimizing without bounds."""

from __future__ import annotations

from typing import Any

from tensorlab.distributions import constraints, transforms
from tensorlab.distributions.transforms import AffineTransform, ComposeTransform, Transform

__all__ = ["biject_to", "transform_to"]


def _onto(constraint: Any, one_to_one: bool) -> Transform:
    if constraint is constraints.real:
        return transforms.identity_transform
    if isinstance(constraint, constraints.independent):
        base = _onto(constraint.base_constraint, one_to_one)
        return transforms.IndependentTransform(base, constraint.reinterpreted_batch_ndims)
    if isinstance(constraint, constraints.greater_than):
        return ComposeTransform(
            [transforms.ExpTransform(), AffineTransform(constraint.lower_bound, 1)]
        )
    if isinstance(constraint, constraints.less_than):
        return ComposeTransform(
            [transforms.ExpTransform(), AffineTransform(constraint.upper_bound, -1)]
        )
    if isinstance(constraint, constraints.interval) and not constraint.is_discrete:
        low, high = constraint.lower_bound, constraint.upper_bound
        return ComposeTransform([transforms.SigmoidTransform(), AffineTransform(low, high - low)])
    if constraint is constraints.simplex:
        return transforms.StickBreakingTransform() if one_to_one else transforms.SoftmaxTransform()
    if constraint is constraints.lower_cholesky and not one_to_one:
        return transforms.LowerCholeskyTransform()
    raise NotImplementedError(f"Cannot transform to the constraint {constraint}")


def biject_to(constraint: constraints.Constraint) -> Transform:
    """A one-to-one transform, which has a Jacobian determinant."""
    return _onto(constraint, one_to_one=True)


def transform_to(constraint: constraints.Constraint) -> Transform:
    """A transform that need not be one-to-one."""
    return _onto(constraint, one_to_one=False)

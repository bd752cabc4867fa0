"""The methods of `Tensor` that come from `_ops/pointwise`."""

from tensorlab._ops.pointwise import arithmetic


class PointwiseMethods:
    __slots__ = ()

    add = arithmetic.add
    add_ = arithmetic.add_
    mul = arithmetic.mul
    mul_ = arithmetic.mul_
    neg = arithmetic.neg

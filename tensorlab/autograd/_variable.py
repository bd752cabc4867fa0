"""`Variable`, from the days when tensors had no gradients."""

from __future__ import annotations

import warnings
from typing import Any

from tensorlab._core.operands import expect_tensor
from tensorlab._tensor import Tensor


class _AnyTensor(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Tensor)


class Variable(metaclass=_AnyTensor):
    """Returns a plain tensor that shares `data`'s memory and has no history."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        expect_tensor(data, "Variable", "data")
        if volatile and requires_grad:
            raise ValueError("a Variable cannot be both volatile and require a gradient")
        if volatile:
            warnings.warn(
                "volatile has no effect; use `with torch.no_grad():` instead", stacklevel=2
            )
        return data.detach().requires_grad_(requires_grad)

"""The named pairs that ops such as `max` and `sort` return."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


class ValuesIndices(NamedTuple):
    values: Tensor
    indices: Tensor

    def __repr__(self) -> str:
        name = f"torch.return_types.{type(self).__name__}"
        return f"{name}(\nvalues={self.values!r},\nindices={self.indices!r})"


PAIRS: dict[str, type[ValuesIndices]] = {
    name: type(name, (ValuesIndices,), {"__slots__": (), "__module__": "tensorlab.return_types"})
    for name in (
        "cummax",
        "cummin",
        "kthvalue",
        "max",
        "median",
        "min",
        "mode",
        "nanmedian",
        "sort",
        "topk",
    )
}

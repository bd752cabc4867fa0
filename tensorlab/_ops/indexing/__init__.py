"""Reading and writing by index and by mask."""

from tensorlab._ops.indexing.gathering import (
    gather,
    scatter,
    scatter_add,
    scatter_reduce,
    take_along_dim,
)
from tensorlab._ops.indexing.masks import (
    argwhere,
    masked_scatter,
    masked_select,
    nonzero,
    nonzero_static,
)
from tensorlab._ops.indexing.rows import (
    index_add,
    index_copy,
    index_fill,
    index_reduce,
    index_select,
    put,
    take,
    unravel_index,
)
from tensorlab._ops.indexing.subscripts import index_put, index_put_

__all__ = [
    "argwhere",
    "gather",
    "index_add",
    "index_copy",
    "index_fill",
    "index_put",
    "index_put_",
    "index_reduce",
    "index_select",
    "masked_scatter",
    "masked_select",
    "nonzero",
    "nonzero_static",
    "put",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "take",
    "take_along_dim",
    "unravel_index",
]

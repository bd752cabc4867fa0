"""The methods of `Tensor` that come from `_ops/indexing`."""

from tensorlab._ops.indexing import gathering, masks, rows, subscripts


class IndexingMethods:
    __slots__ = ()

    __getitem__ = subscripts.getitem
    __setitem__ = subscripts.setitem
    index_put = subscripts.index_put
    index_put_ = subscripts.index_put_

    argwhere = masks.argwhere
    masked_scatter = masks.masked_scatter
    masked_scatter_ = masks.masked_scatter_
    masked_select = masks.masked_select
    nonzero = masks.nonzero
    nonzero_static = masks.nonzero_static

    gather = gathering.gather
    scatter = gathering.scatter
    scatter_ = gathering.scatter_
    scatter_add = gathering.scatter_add
    scatter_add_ = gathering.scatter_add_
    scatter_reduce = gathering.scatter_reduce
    scatter_reduce_ = gathering.scatter_reduce_
    take_along_dim = gathering.take_along_dim

    index_add = rows.index_add
    index_add_ = rows.index_add_
    index_copy = rows.index_copy
    index_copy_ = rows.index_copy_
    index_fill = rows.index_fill
    index_fill_ = rows.index_fill_
    index_reduce = rows.index_reduce
    index_reduce_ = rows.index_reduce_
    index_select = rows.index_select
    put = rows.put
    put_ = rows.put_
    take = rows.take

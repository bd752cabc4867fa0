"""The methods of `Tensor` that come from `_ops/shape`."""

from tensorlab._ops.shape import axes, copying, matrices, rearranging, reshaping, slicing, striding


class ShapeMethods:
    __slots__ = ()

    H = property(axes.hermitian)
    T = property(axes.reversed_dims)
    adjoint = axes.adjoint
    mH = property(axes.adjoint)
    mT = property(axes.matrix_transpose)
    moveaxis = axes.movedim
    movedim = axes.movedim
    permute = axes.permute
    squeeze = axes.squeeze
    squeeze_ = axes.squeeze_
    swapaxes = axes.swapaxes
    swapaxes_ = axes.swapaxes_
    swapdims = axes.transpose
    swapdims_ = axes.transpose_
    t = axes.t
    t_ = axes.t_
    transpose = axes.transpose
    transpose_ = axes.transpose_
    unsqueeze = axes.unsqueeze
    unsqueeze_ = axes.unsqueeze_

    broadcast_to = reshaping.broadcast_to
    expand = reshaping.expand
    expand_as = reshaping.expand_as
    flatten = reshaping.flatten
    ravel = reshaping.ravel
    reshape = reshaping.reshape
    reshape_as = reshaping.reshape_as
    sum_to_size = reshaping.sum_to_size
    unflatten = reshaping.unflatten
    view = reshaping.view
    view_as = reshaping.view_as

    chunk = slicing.chunk
    dsplit = slicing.dsplit
    hsplit = slicing.hsplit
    narrow = slicing.narrow
    select = slicing.select
    split = slicing.split
    split_with_sizes = slicing.split_with_sizes
    tensor_split = slicing.tensor_split
    unbind = slicing.unbind
    unsafe_chunk = slicing.chunk
    unsafe_split = slicing.split
    unsafe_split_with_sizes = slicing.split_with_sizes
    vsplit = slicing.vsplit

    as_strided = striding.as_strided
    as_strided_ = striding.as_strided_
    diagonal = striding.diagonal
    resize_ = striding.resize_
    resize_as_ = striding.resize_as_
    unfold = striding.unfold

    flip = rearranging.flip
    fliplr = rearranging.fliplr
    flipud = rearranging.flipud
    repeat = rearranging.repeat
    repeat_interleave = rearranging.repeat_interleave
    roll = rearranging.roll
    rot90 = rearranging.rot90
    tile = rearranging.tile

    diag = matrices.diag
    diag_embed = matrices.diag_embed
    diagflat = matrices.diagflat
    fill_diagonal_ = matrices.fill_diagonal_
    tril = matrices.tril
    tril_ = matrices.tril_
    triu = matrices.triu
    triu_ = matrices.triu_

    as_strided_scatter = copying.as_strided_scatter
    diagonal_scatter = copying.diagonal_scatter
    narrow_copy = copying.narrow_copy
    select_scatter = copying.select_scatter
    slice_scatter = copying.slice_scatter

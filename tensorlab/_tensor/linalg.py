"""The methods of `Tensor` that come from `_ops/linalg`."""

from tensorlab._ops.linalg import contractions, products


class LinalgMethods:
    __slots__ = ()

    cross = contractions.cross
    inner = contractions.inner
    kron = contractions.kron
    trace = contractions.trace

    addbmm = products.addbmm
    addbmm_ = products.addbmm_
    addmm = products.addmm
    addmm_ = products.addmm_
    addmv = products.addmv
    addmv_ = products.addmv_
    addr = products.addr
    addr_ = products.addr_
    baddbmm = products.baddbmm
    baddbmm_ = products.baddbmm_
    bmm = products.bmm
    dot = products.dot
    ger = products.ger
    matmul = products.matmul
    mm = products.mm
    mv = products.mv
    outer = products.outer
    vdot = products.vdot

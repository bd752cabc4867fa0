"""The methods of `Tensor` that come from `_ops/linalg`."""

from tensorlab._ops.fft import short_time
from tensorlab._ops.linalg import classic, contractions, products
from tensorlab._tensor.legacy import factors_first


class LinalgMethods:
    __slots__ = ()

    cholesky = classic.cholesky
    cholesky_inverse = classic.cholesky_inverse
    cholesky_solve = classic.cholesky_solve
    det = classic.det
    geqrf = classic.geqrf
    inverse = classic.inverse
    logdet = classic.logdet
    lu = classic.lu
    lu_solve = classic.lu_solve
    matrix_exp = classic.matrix_exp
    matrix_power = classic.matrix_power
    norm = classic.norm
    orgqr = classic.orgqr
    ormqr = classic.ormqr
    pinverse = classic.pinverse
    qr = classic.qr
    slogdet = classic.slogdet
    svd = classic.svd
    triangular_solve = classic.triangular_solve

    cross = contractions.cross
    inner = contractions.inner
    kron = contractions.kron
    trace = contractions.trace

    addbmm = products.addbmm
    addbmm_ = products.addbmm_
    addmm = factors_first(products.addmm, 2, "beta", "alpha")
    addmm_ = factors_first(products.addmm_, 2, "beta", "alpha")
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

    istft = short_time.istft
    stft = short_time.stft

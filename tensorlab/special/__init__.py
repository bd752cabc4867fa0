"""Special functions, as in `torch.special`."""

from tensorlab._ops.nn.softmaxes import log_softmax, softmax
from tensorlab._ops.pointwise.activations import sigmoid as expit
from tensorlab._ops.pointwise.exponentials import exp2, expm1, log1p, logit, xlogy
from tensorlab._ops.pointwise.rounding import round
from tensorlab._ops.pointwise.transcendental import digamma, erf, erfc, erfinv, i0, i1, polygamma
from tensorlab._ops.pointwise.transcendental import digamma as psi
from tensorlab._ops.pointwise.transcendental import igamma as gammainc
from tensorlab._ops.pointwise.transcendental import igammac as gammaincc
from tensorlab._ops.pointwise.transcendental import lgamma as gammaln
from tensorlab._ops.pointwise.transcendental import mvlgamma as multigammaln
from tensorlab._ops.pointwise.trigonometry import sinc
from tensorlab._ops.reductions.sums import logsumexp
from tensorlab._ops.special.bessel import (
    airy_ai,
    bessel_j0,
    bessel_j1,
    bessel_y0,
    bessel_y1,
    i0e,
    i1e,
    modified_bessel_i0,
    modified_bessel_i1,
    modified_bessel_k0,
    modified_bessel_k1,
    scaled_modified_bessel_k0,
    scaled_modified_bessel_k1,
    spherical_bessel_j0,
)
from tensorlab._ops.special.polynomials import (
    chebyshev_polynomial_t,
    chebyshev_polynomial_u,
    chebyshev_polynomial_v,
    chebyshev_polynomial_w,
    hermite_polynomial_h,
    hermite_polynomial_he,
    laguerre_polynomial_l,
    legendre_polynomial_p,
    shifted_chebyshev_polynomial_t,
    shifted_chebyshev_polynomial_u,
    shifted_chebyshev_polynomial_v,
    shifted_chebyshev_polynomial_w,
)
from tensorlab._ops.special.probability import entr, erfcx, log_ndtr, ndtr, ndtri, xlog1py, zeta

__all__ = [
    "airy_ai",
    "bessel_j0",
    "bessel_j1",
    "bessel_y0",
    "bessel_y1",
    "chebyshev_polynomial_t",
    "chebyshev_polynomial_u",
    "chebyshev_polynomial_v",
    "chebyshev_polynomial_w",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "hermite_polynomial_h",
    "hermite_polynomial_he",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "modified_bessel_i0",
    "modified_bessel_i1",
    "modified_bessel_k0",
    "modified_bessel_k1",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "scaled_modified_bessel_k0",
    "scaled_modified_bessel_k1",
    "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u",
    "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w",
    "sinc",
    "softmax",
    "spherical_bessel_j0",
    "xlog1py",
    "xlogy",
    "zeta",
]

from tests.ops.table.case import Case, Fixed, T
from tests.ops.table.pointwise import POSITIVE, UNIT

SINGLE = ("float32",)
BESSELS = (
    "airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 spherical_bessel_j0 modified_bessel_i0 "
    "modified_bessel_i1 modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0 "
    "scaled_modified_bessel_k1"
)
POLYNOMIALS = (
    "hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p"
)
CHEBYSHEVS = " ".join(
    f"{s}chebyshev_polynomial_{kind}" for s in ("", "shifted_") for kind in "tuvw"
)


def each(names, *args, **options):
    return [Case(f"special.{name}", *args, dtypes=SINGLE, **options) for name in names.split()]


CASES = [
    *each("erfcx ndtr log_ndtr i0e i1 i1e expit", T(2, 3)),
    *each("ndtri entr", T(2, 3, **UNIT)),
    *each("gammaln psi", T(2, 3, **POSITIVE)),
    *each("xlog1py", T(2, 3), T(3, **POSITIVE)),
    *each("zeta", 2.5, T(3, **POSITIVE)),
    *each(BESSELS, T(2, 3, **POSITIVE), grads=0),
    *each(f"{POLYNOMIALS} {CHEBYSHEVS}", T(2, 4, **UNIT), Fixed([-1, 0, 1, 5]), grads=0),
]

import math

from tests.ops.table.case import COMPLEX, EVERY, FLOATS, NUMBERS, Case, Fixed, T
from tests.ops.table.pointwise import INEXACT, MASK, REAL, SIGNED, each

SINGLE = ("float32", *COMPLEX)
GAPS = Fixed([[1.0, math.nan, 3.0], [math.nan, math.nan, 2.0]])
TIED = T(3, 5, transform=lambda a: a.round())  # Also has zeros, which products must survive.

CASES = [
    *each("sum prod any all count_nonzero nansum", T(2, 3), dtypes=REAL),
    *each("sum prod any all count_nonzero logsumexp", T(2, 3, 4), 1, dtypes=EVERY),
    *each("sum mean amax amin logsumexp var std any", T(2, 3, 4), (0, -1), keepdim=True),
    *each("sum mean max argmax", T(2, 3), axis=0, keepdims=True),
    *each("sum mean prod max amin cumsum cumprod cummax logcumsumexp", T(), 0),
    *each("sum prod mean logsumexp cumsum all", T(2, 0), 1),
    *each("sum mean prod cumsum", T(2, 3), 0, dtype=lambda lib: lib.float64, dtypes=NUMBERS),
    *each("mean var std var_mean std_mean", T(2, 3), dtypes=INEXACT),
    Case("nanmean", T(2, 3), 1),
    *each("nansum nanmean max cummax cummin argmin", GAPS, 1),
    *each("max min aminmax", TIED, dtypes=REAL),
    *each("max min amax amin cummax cummin", TIED, 1, dtypes=REAL),
    *each("max min", T(2, 3), T(3), dtypes=REAL),
    *each("argmax argmin", TIED, dtypes=NUMBERS),
    *each("argmax argmin", TIED, 0, True, dtypes=NUMBERS),
    *each("prod cumprod", TIED, 1),
    *each("cumsum cumprod", T(3, 5), 1, dtypes=EVERY),
    Case("logcumsumexp", T(3, 5), 1),
    *each("var std", T(3, 4), False),
    *each("var std_mean", T(3, 4), 1, correction=2, dtypes=INEXACT),
    *each("equal allclose", T(2, 3), T(2, 3), dtypes=EVERY, meta=False, grads=0),
    *each("cov corrcoef", T(3, 5), dtypes=SINGLE),
    Case("cov", T(2, 3), fweights=Fixed([1, 2, 3]), aweights=T(3, low=1), dtypes=("float32",)),
    *[
        Case("linalg.vector_norm", T(3, 4), p, 1, dtypes=INEXACT)
        for p in (0, 1, 2, 3, 0.5, -1, math.inf, -math.inf)
    ],
    Case("norm", T(3, 4), dtypes=INEXACT),
    Case("norm", T(3, 4), "nuc", dtypes=SINGLE),
    Case("dist", T(3, 4), T(4), 3, dtypes=INEXACT),
    Case("renorm", T(3, 4), 2, 0, 3.0, dtypes=INEXACT),
    Case("diff", T(3, 4), dtypes=EVERY),
    Case("diff", T(3, 4), 2, 0, T(1, 4), dtypes=SIGNED),
    *each("trapezoid trapz cumulative_trapezoid", T(3, 4), T(4), dtypes=SIGNED),
    Case("trapezoid", T(3, 4), dx=0.5, dim=0, dtypes=SIGNED),
    Case("gradient", T(3, 4), dtypes=SIGNED),
    Case(
        "gradient", T(4), spacing=[Fixed([0.0, 1.0, 3.0, 3.5])], edge_order=2, dtypes=("float64",)
    ),
    *[
        Case(f"masked.{name}", T(2, 3), 1, mask=MASK, dtypes=FLOATS[:1])
        for name in (
            "sum",
            "prod",
            "mean",
            "amax",
            "amin",
            "argmax",
            "argmin",
            "median",
            "var",
            "std",
            "cumsum",
            "cumprod",
            "logsumexp",
            "softmax",
            "softmin",
            "log_softmax",
        )
    ],
    *each("masked.norm masked.normalize", T(2, 3), 2.0, 1, mask=MASK),
    Case("masked.logaddexp", T(2, 3), T(2, 3), input_mask=MASK),
]

import math

from tests.ops.table.case import COMPLEX, EVERY, FLOATS, NUMBERS, Case, Fixed, T

REAL = (*NUMBERS, "bool")
SIGNED = NUMBERS + COMPLEX
INEXACT = FLOATS + COMPLEX
BITS = ("int64", "uint8", "bool")
MASK = Fixed([True, False, True])
ODD = Fixed([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.5])
POSITIVE = {"low": 1.1, "high": 3}
UNIT = {"low": 0.1, "high": 0.9}


def each(names, *args, **options):
    return [Case(name, *args, **options) for name in names.split()]


def written(name, *args, **options):
    def call(lib, first, *rest):
        return getattr(first.clone(), name)(*rest)

    return Case(name, *args, call=call, **options)


CASES = [
    *each("add mul multiply eq ne not_equal", T(2, 3), T(3), dtypes=EVERY),
    *each("add sub subtract rsub", T(2, 1), T(3), alpha=2, dtypes=SIGNED),
    *each("add mul div true_divide pow", T(2, 3, **POSITIVE), 0.5, dtypes=EVERY),
    *each("add mul div", 2, 3, meta=False),
    *each("neg negative positive abs absolute sgn square angle", T(2, 3), dtypes=SIGNED),
    *each("div divide true_divide", T(2, 3), T(3, **POSITIVE), dtypes=SIGNED),
    Case("div", T(2, 3), T(3, **POSITIVE), rounding_mode="floor", dtypes=NUMBERS),
    Case("div", T(2, 3), T(3, **POSITIVE), rounding_mode="trunc", dtypes=NUMBERS),
    Case("floor_divide", T(2, 3), T(3, **POSITIVE), dtypes=NUMBERS, grads=0),
    *each("remainder fmod", T(2, 3), T(3, **POSITIVE), dtypes=NUMBERS),
    *each("gcd lcm", T(2, 3, high=30), T(3, high=30), dtypes=("int64",)),
    *each("addcmul addcdiv", T(2, 3), T(3), T(2, 1, **POSITIVE), value=0.5, dtypes=INEXACT),
    Case("lerp", T(2, 3), T(3), 0.25, dtypes=INEXACT),
    Case("lerp", T(2, 3), T(3), T(2, 3, **UNIT), dtypes=INEXACT),
    *each("deg2rad rad2deg sign floor ceil trunc fix round relu", T(2, 3), dtypes=NUMBERS),
    Case("round", T(2, 3), decimals=1, dtypes=("float32",)),
    *each("frac frexp", T(2, 3)),
    *[Case("pow", T(2, 3, **POSITIVE), n, dtypes=INEXACT) for n in (0, 2, 3, -0.5, -2, 1.7)],
    *each("pow float_power", T(2, 3, **POSITIVE), T(3), dtypes=SIGNED),
    Case("pow", 2, T(3, **POSITIVE), dtypes=SIGNED),
    *each("exp exp2 expm1 sin cos sinh cosh tanh sigmoid sinc", T(2, 3), dtypes=EVERY),
    *each("log log2 log10 log1p sqrt rsqrt reciprocal", T(2, 3, **POSITIVE), dtypes=SIGNED),
    *each("asin acos atan atanh asinh tan", T(2, 3, **UNIT), dtypes=INEXACT),
    Case("acosh", T(2, 3, **POSITIVE), dtypes=INEXACT),
    *each("atan2 hypot logaddexp logaddexp2 copysign", T(2, 3), T(3)),
    Case("logaddexp", T(2, 3), T(3), dtypes=COMPLEX),
    Case("nextafter", T(2, 3), T(3)),
    Case("ldexp", T(2, 3), T(3)),
    Case("xlogy", T(2, 3), T(3, **POSITIVE), dtypes=NUMBERS),
    Case("xlogy", Fixed([0.0, 0.0, 1.0]), Fixed([0.0, math.nan, 0.0])),
    *each("logit erfinv", T(2, 3, **UNIT)),
    Case("logit", T(2, 3, low=0, high=1), 0.25),
    *each("erf erfc i0", T(2, 3), dtypes=REAL),
    *each("lgamma digamma", T(2, 3, **POSITIVE), dtypes=NUMBERS),
    Case("polygamma", 2, T(2, 3, **POSITIVE)),
    Case("mvlgamma", T(2, 3, **POSITIVE), 3),
    *each("igamma igammac", Fixed([0.5, 1.0, 2.5]), T(2, 3, **POSITIVE), dtypes=("float32",)),
    *each("lt le gt ge maximum minimum fmax fmin", T(2, 3), T(3), dtypes=REAL),
    *each("maximum minimum fmax fmin", ODD, T(6), dtypes=("float32",)),
    *each("isnan isinf isfinite isposinf isneginf isreal signbit nan_to_num sign", ODD),
    Case("nan_to_num", T(2, 3), dtypes=REAL),
    Case("isclose", T(2, 3), T(3), rtol=0.5, atol=1, dtypes=EVERY),
    Case("isclose", ODD, ODD, equal_nan=True),
    *each("logical_and logical_or logical_xor", T(2, 3), T(3), dtypes=EVERY),
    Case("logical_not", T(2, 3), dtypes=EVERY),
    *each("bitwise_and bitwise_or bitwise_xor", T(2, 3, low=0), T(3, low=0), dtypes=BITS),
    Case("bitwise_not", T(2, 3, low=0), dtypes=BITS),
    *each("bitwise_left_shift bitwise_right_shift", T(2, 3), T(3, low=0), dtypes=("int64",)),
    Case("where", MASK, T(2, 3), T(2, 1), dtypes=EVERY),
    Case("where", MASK, T(2, 3), 0.5, dtypes=EVERY),
    Case("masked_fill", T(2, 3), MASK, 1, dtypes=EVERY),
    Case("masked_fill", T(2, 3), MASK, T(), dtypes=EVERY),
    *each("clamp clip", T(2, 3), -1, 1.5, dtypes=NUMBERS),
    Case("clamp", T(4, 3), T(3), T(4, 1), dtypes=NUMBERS),
    *each("clamp_min clamp_max", T(2, 3), T(3), dtypes=NUMBERS),
    Case("heaviside", T(2, 3), T(3), dtypes=REAL, grads=0),
    *each("conj conj_physical resolve_conj real", T(2, 3), dtypes=EVERY),
    *each("imag view_as_real", T(2, 3), dtypes=COMPLEX),
    Case("view_as_complex", T(3, 2), dtypes=("float32",)),
    *each("complex polar", T(2, 3, **POSITIVE), T(2, 3), dtypes=("float32",)),
    *[written(f"{name}_", T(2, 3, **UNIT)) for name in ("exp", "log", "tanh", "relu", "abs")],
    *[written(f"{name}_", T(2, 3, **UNIT), T(3, **UNIT)) for name in ("mul", "div", "pow")],
    written("masked_fill_", T(2, 3), MASK, 0.5),
    written("clamp_", T(2, 3), -1, 1),
    Case("operators", T(3, **POSITIVE), call=lambda lib, a: (2 - a, 2 / a, 2**a, a % 2, -a, +a)),
    Case(
        "shifts",
        T(3, low=0),
        call=lambda lib, a: (1 << a, 5 & a, ~a, 7 // (a + 1)),
        dtypes=BITS[:2],
    ),
]

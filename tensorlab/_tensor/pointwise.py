"""The methods of `Tensor` that come from `_ops/pointwise`."""

from tensorlab._ops.pointwise import (
    activations,
    arithmetic,
    comparison,
    division,
    exponentials,
    logic,
    parts,
    powers,
    rounding,
    selection,
    transcendental,
    trigonometry,
)
from tensorlab._tensor.legacy import factors_first


class PointwiseMethods:
    __slots__ = ()

    relu = activations.relu
    relu_ = activations.relu_
    sigmoid = activations.sigmoid
    sigmoid_ = activations.sigmoid_
    tanh = activations.tanh
    tanh_ = activations.tanh_

    add = factors_first(arithmetic.add, 1, "alpha")
    add_ = factors_first(arithmetic.add_, 1, "alpha")
    addcdiv = factors_first(arithmetic.addcdiv, 2, "value")
    addcdiv_ = factors_first(arithmetic.addcdiv_, 2, "value")
    addcmul = factors_first(arithmetic.addcmul, 2, "value")
    addcmul_ = factors_first(arithmetic.addcmul_, 2, "value")
    deg2rad = arithmetic.deg2rad
    deg2rad_ = arithmetic.deg2rad_
    lerp = arithmetic.lerp
    lerp_ = arithmetic.lerp_
    mul = arithmetic.mul
    mul_ = arithmetic.mul_
    multiply = arithmetic.multiply
    multiply_ = arithmetic.multiply_
    neg = arithmetic.neg
    neg_ = arithmetic.neg_
    negative = arithmetic.negative
    negative_ = arithmetic.negative_
    positive = arithmetic.positive
    rad2deg = arithmetic.rad2deg
    rad2deg_ = arithmetic.rad2deg_
    sub = factors_first(arithmetic.sub, 1, "alpha")
    sub_ = factors_first(arithmetic.sub_, 1, "alpha")
    subtract = arithmetic.subtract
    subtract_ = arithmetic.subtract_

    eq = comparison.eq
    eq_ = comparison.eq_
    ge = comparison.ge
    ge_ = comparison.ge_
    greater = comparison.greater
    greater_ = comparison.greater_
    greater_equal = comparison.greater_equal
    greater_equal_ = comparison.greater_equal_
    gt = comparison.gt
    gt_ = comparison.gt_
    isclose = comparison.isclose
    isfinite = comparison.isfinite
    isinf = comparison.isinf
    isnan = comparison.isnan
    isneginf = comparison.isneginf
    isposinf = comparison.isposinf
    isreal = comparison.isreal
    le = comparison.le
    le_ = comparison.le_
    less = comparison.less
    less_ = comparison.less_
    less_equal = comparison.less_equal
    less_equal_ = comparison.less_equal_
    lt = comparison.lt
    lt_ = comparison.lt_
    ne = comparison.ne
    ne_ = comparison.ne_
    not_equal = comparison.not_equal
    not_equal_ = comparison.not_equal_
    signbit = comparison.signbit

    div = division.div
    div_ = division.div_
    divide = division.divide
    divide_ = division.divide_
    floor_divide = division.floor_divide
    floor_divide_ = division.floor_divide_
    fmod = division.fmod
    fmod_ = division.fmod_
    gcd = division.gcd
    gcd_ = division.gcd_
    lcm = division.lcm
    lcm_ = division.lcm_
    reciprocal = division.reciprocal
    reciprocal_ = division.reciprocal_
    remainder = division.remainder
    remainder_ = division.remainder_
    true_divide = division.true_divide
    true_divide_ = division.true_divide_

    exp = exponentials.exp
    exp2 = exponentials.exp2
    exp2_ = exponentials.exp2_
    exp_ = exponentials.exp_
    expm1 = exponentials.expm1
    expm1_ = exponentials.expm1_
    log = exponentials.log
    log10 = exponentials.log10
    log10_ = exponentials.log10_
    log1p = exponentials.log1p
    log1p_ = exponentials.log1p_
    log2 = exponentials.log2
    log2_ = exponentials.log2_
    log_ = exponentials.log_
    logaddexp = exponentials.logaddexp
    logaddexp2 = exponentials.logaddexp2
    logit = exponentials.logit
    logit_ = exponentials.logit_
    xlogy = exponentials.xlogy
    xlogy_ = exponentials.xlogy_

    bitwise_and = logic.bitwise_and
    bitwise_and_ = logic.bitwise_and_
    bitwise_left_shift = logic.bitwise_left_shift
    bitwise_left_shift_ = logic.bitwise_left_shift_
    bitwise_not = logic.bitwise_not
    bitwise_not_ = logic.bitwise_not_
    bitwise_or = logic.bitwise_or
    bitwise_or_ = logic.bitwise_or_
    bitwise_right_shift = logic.bitwise_right_shift
    bitwise_right_shift_ = logic.bitwise_right_shift_
    bitwise_xor = logic.bitwise_xor
    bitwise_xor_ = logic.bitwise_xor_
    logical_and = logic.logical_and
    logical_and_ = logic.logical_and_
    logical_not = logic.logical_not
    logical_not_ = logic.logical_not_
    logical_or = logic.logical_or
    logical_or_ = logic.logical_or_
    logical_xor = logic.logical_xor
    logical_xor_ = logic.logical_xor_

    abs = parts.abs
    abs_ = parts.abs_
    absolute = parts.absolute
    absolute_ = parts.absolute_
    angle = parts.angle
    conj = parts.conj
    conj_physical = parts.conj_physical
    conj_physical_ = parts.conj_physical_
    imag = property(parts.imag, parts.assign_imag)
    is_conj = parts.is_conj
    is_neg = parts.is_neg
    real = property(parts.real, parts.assign_real)
    resolve_conj = parts.resolve_conj
    resolve_neg = parts.resolve_neg
    sgn = parts.sgn
    sgn_ = parts.sgn_
    sign = parts.sign
    sign_ = parts.sign_

    float_power = powers.float_power
    float_power_ = powers.float_power_
    hypot = powers.hypot
    hypot_ = powers.hypot_
    pow = powers.pow
    pow_ = powers.pow_
    rsqrt = powers.rsqrt
    rsqrt_ = powers.rsqrt_
    sqrt = powers.sqrt
    sqrt_ = powers.sqrt_
    square = powers.square
    square_ = powers.square_

    ceil = rounding.ceil
    ceil_ = rounding.ceil_
    copysign = rounding.copysign
    copysign_ = rounding.copysign_
    fix = rounding.fix
    fix_ = rounding.fix_
    floor = rounding.floor
    floor_ = rounding.floor_
    frac = rounding.frac
    frac_ = rounding.frac_
    frexp = rounding.frexp
    ldexp = rounding.ldexp
    ldexp_ = rounding.ldexp_
    nextafter = rounding.nextafter
    nextafter_ = rounding.nextafter_
    round = rounding.round
    round_ = rounding.round_
    trunc = rounding.trunc
    trunc_ = rounding.trunc_

    clamp = selection.clamp
    clamp_ = selection.clamp_
    clamp_max = selection.clamp_max
    clamp_max_ = selection.clamp_max_
    clamp_min = selection.clamp_min
    clamp_min_ = selection.clamp_min_
    clip = selection.clip
    clip_ = selection.clip_
    fmax = selection.fmax
    fmin = selection.fmin
    heaviside = selection.heaviside
    heaviside_ = selection.heaviside_
    masked_fill = selection.masked_fill
    masked_fill_ = selection.masked_fill_
    maximum = selection.maximum
    minimum = selection.minimum
    nan_to_num = selection.nan_to_num
    nan_to_num_ = selection.nan_to_num_
    where = selection.where_method

    digamma = transcendental.digamma
    digamma_ = transcendental.digamma_
    erf = transcendental.erf
    erf_ = transcendental.erf_
    erfc = transcendental.erfc
    erfc_ = transcendental.erfc_
    erfinv = transcendental.erfinv
    erfinv_ = transcendental.erfinv_
    i0 = transcendental.i0
    i0_ = transcendental.i0_
    igamma = transcendental.igamma
    igamma_ = transcendental.igamma_
    igammac = transcendental.igammac
    igammac_ = transcendental.igammac_
    lgamma = transcendental.lgamma
    lgamma_ = transcendental.lgamma_
    mvlgamma = transcendental.mvlgamma
    mvlgamma_ = transcendental.mvlgamma_
    polygamma = transcendental.polygamma_method
    polygamma_ = transcendental.polygamma_

    acos = trigonometry.acos
    acos_ = trigonometry.acos_
    acosh = trigonometry.acosh
    acosh_ = trigonometry.acosh_
    arccos = trigonometry.arccos
    arccos_ = trigonometry.arccos_
    arccosh = trigonometry.arccosh
    arccosh_ = trigonometry.arccosh_
    arcsin = trigonometry.arcsin
    arcsin_ = trigonometry.arcsin_
    arcsinh = trigonometry.arcsinh
    arcsinh_ = trigonometry.arcsinh_
    arctan = trigonometry.arctan
    arctan2 = trigonometry.arctan2
    arctan2_ = trigonometry.arctan2_
    arctan_ = trigonometry.arctan_
    arctanh = trigonometry.arctanh
    arctanh_ = trigonometry.arctanh_
    asin = trigonometry.asin
    asin_ = trigonometry.asin_
    asinh = trigonometry.asinh
    asinh_ = trigonometry.asinh_
    atan = trigonometry.atan
    atan2 = trigonometry.atan2
    atan2_ = trigonometry.atan2_
    atan_ = trigonometry.atan_
    atanh = trigonometry.atanh
    atanh_ = trigonometry.atanh_
    cos = trigonometry.cos
    cos_ = trigonometry.cos_
    cosh = trigonometry.cosh
    cosh_ = trigonometry.cosh_
    sin = trigonometry.sin
    sin_ = trigonometry.sin_
    sinc = trigonometry.sinc
    sinc_ = trigonometry.sinc_
    sinh = trigonometry.sinh
    sinh_ = trigonometry.sinh_
    tan = trigonometry.tan
    tan_ = trigonometry.tan_

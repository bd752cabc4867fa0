from tests.ops.table.case import COMPLEX, EVERY, NUMBERS, Case, T

CASES = [
    Case("add", T(2, 3), T(3), dtypes=EVERY),
    Case("add", T(2, 1), T(3), alpha=2, dtypes=NUMBERS),
    Case("mul", T(2, 3), T(2, 1), dtypes=EVERY),
    Case("mul", T(2, 3), 0.5, dtypes=EVERY),
    Case("neg", T(2, 3), dtypes=NUMBERS + COMPLEX),
]

from tests.ops.table.case import EVERY, Case, T

CASES = [
    Case("clone", T(2, 3), dtypes=EVERY),
    Case("contiguous", T(2, 3), call=lambda lib, a: a.permute(1, 0).contiguous(), dtypes=EVERY),
    Case("to", T(2, 3), lambda lib: lib.complex128, dtypes=EVERY),
    Case("long", T(2, 3)),
    Case("copy_", T(2, 3), T(3), call=lambda lib, a, b: a.clone().copy_(b), dtypes=EVERY),
    Case("fill_", T(2, 3), T(), call=lambda lib, a, b: a.clone().fill_(b), dtypes=EVERY),
    Case("zero_", T(2, 3), call=lambda lib, a: a.clone().zero_(), dtypes=EVERY),
]

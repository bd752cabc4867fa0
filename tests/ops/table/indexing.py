import numpy as np

from tests.ops.table.case import COMPLEX, EVERY, NUMBERS, Case, Fixed, T
from tests.ops.table.shape import moved, on_clone

REPEATING = Fixed([[0, 2, 2], [1, 1, 0]])
DISTINCT = Fixed([[0, 2], [3, 1]])
MASK = Fixed([[True, False, True], [False, False, True]])
ROWS = Fixed([2, 0, 2])
WITH_ZEROS = T(2, 3, transform=lambda a: a * np.array([[1, 0, 0], [0, 1, 1]]))


def assigned(lib, a, key, value):
    a = a.clone()
    a[key] = value
    return a


CASES = [
    moved("__getitem__", T(3, 4, 5), (1, None, ..., slice(1, None, 2))),
    moved("__getitem__", T(3, 4), ROWS, dtypes=EVERY),
    moved("__getitem__", T(3, 4, 3), (ROWS, slice(None), REPEATING)),
    moved("__getitem__", T(2, 3, 2), MASK, meta=False),
    moved("__setitem__", T(3, 4), (slice(1, 3), 0), T(1), call=assigned),
    moved("__setitem__", T(3, 4), (slice(None), DISTINCT), T(2), call=assigned),
    moved("__setitem__", T(2, 3), MASK, 1, call=assigned),
    moved("__setitem__", T(2, 3), MASK, T(3), call=assigned, meta=False),
    moved("index_put", T(3, 2), [ROWS], T(3, 2), accumulate=True),
    on_clone("index_put_", T(4), [DISTINCT], T()),
    Case("nonzero", T(2, 3), dtypes=("int64", "bool"), meta=False),
    Case("nonzero", T(2, 3), as_tuple=True, dtypes=("bool",), meta=False),
    Case("argwhere", WITH_ZEROS, grads=0, meta=False),
    Case("nonzero_static", T(2, 3), size=7, dtypes=("bool",)),
    moved("masked_select", T(3), MASK, meta=False),
    moved("masked_scatter", T(2, 3), MASK, T(2, 2)),
    on_clone("masked_scatter_", T(2, 3), MASK, T(3)),
    moved("gather", T(3, 3), 1, REPEATING, dtypes=EVERY),
    moved("gather", T(), 0, Fixed([0, 0])),
    moved("take_along_dim", T(1, 3), REPEATING, 1),
    moved("scatter", T(2, 4), 1, DISTINCT, T(2, 2), dtypes=EVERY),
    moved("scatter", T(2, 4), 1, DISTINCT, T(3, 3), grads=0),
    moved("scatter", T(2, 4), 1, DISTINCT, value=1),
    Case("scatter", T(2, 3), 1, REPEATING, 2, reduce="multiply", grads=0),
    on_clone("scatter_", T(4, 2), 0, DISTINCT, T(2, 2)),
    moved("scatter_add", T(2, 3), 1, REPEATING, T(2, 3)),
    on_clone("scatter_add_", T(3, 3), 0, REPEATING, T(2, 3)),
    *(
        Case(
            "scatter_reduce", T(2, 4), 1, REPEATING, T(2, 3), how, include_self=own, dtypes=NUMBERS
        )
        for how in ("sum", "prod", "mean", "amax", "amin")
        for own in (True, False)
    ),
    Case("scatter_reduce", T(2, 3), 1, REPEATING, WITH_ZEROS, "prod", grads=1),
    on_clone("scatter_reduce_", T(2, 3), 1, REPEATING, T(2, 3), "sum", dtypes=COMPLEX),
    moved("index_select", T(2, 3), 1, ROWS, dtypes=EVERY),
    moved("index_copy", T(2, 3), 1, Fixed([2, 0]), T(2, 2)),
    on_clone("index_copy_", T(3), 0, Fixed([1]), T(1)),
    Case("index_add", T(3, 2), 0, ROWS, T(3, 2), alpha=2, dtypes=(*NUMBERS, *COMPLEX)),
    on_clone("index_add_", T(2, 3), 1, ROWS, T(2, 3)),
    moved("index_fill", T(2, 3), 1, ROWS, T()),
    on_clone("index_fill_", T(3, 2), 0, Fixed([-1]), 1),
    Case("index_reduce", T(3, 2), 0, ROWS, T(3, 2), "amax", include_self=False),
    on_clone("index_reduce_", T(3), 0, ROWS, T(3), "mean", dtypes=NUMBERS),
    moved("take", T(2, 3), Fixed([[5, -1], [0, 2]])),
    moved("take", T(2, 3), REPEATING, call=lambda lib, a, index: a.t().take(index)),
    moved("put", T(2, 3), DISTINCT, T(2, 2)),
    on_clone("put_", T(2, 3), ROWS, T(3), accumulate=True),
    Case("unravel_index", Fixed([5, 7, 0]), (2, 4), grads=0),
]

import numpy as np

from tests.ops.table.case import Case, Fixed, T

SINGLE = ("float32",)
COUNTED = ("int64",)
EDGES = T(5, transform=np.sort)
GAPS = T(3, 5, transform=lambda a: np.where(np.eye(3, 5) * [[0], [1], [1]], np.nan, a))


def ordered(name, *args, **kwargs):
    """Ties would leave the indices open, so these use a dtype that makes none."""
    return Case(name, *args, **{"dtypes": SINGLE, **kwargs})


def counted(name, *args, **kwargs):
    return Case(name, *args, **{"dtypes": COUNTED, "meta": False, **kwargs})


CASES = [
    Case("sort", T(3, 9), stable=True, dtypes=("float32", "bfloat16", "int64", "bool")),
    Case("sort", T(9, 3), dim=0, descending=True, stable=True, dtypes=("float32", "int64")),
    ordered("sort", GAPS, descending=True),
    ordered("sort", T()),
    ordered("argsort", T(3, 4), 0),
    ordered("msort", T(3, 4)),
    ordered("topk", T(2, 20), 3),
    ordered("topk", T(20, 2), 2, 0, False),
    ordered("topk", GAPS, 1),
    ordered("topk", GAPS, 4),
    ordered("kthvalue", T(3, 5), 2, keepdim=True),
    ordered("median", T(3, 4)),
    ordered("median", GAPS, 1),
    ordered("nanmedian", GAPS),
    ordered("nanmedian", GAPS, axis=1, keepdims=True),
    ordered("mode", T(3, 4), 0),
    Case("mode", T(4, 9), dtypes=("int64", "bool")),
    ordered("quantile", T(3, 5), 0.3),
    ordered("quantile", T(3, 5), T(2, low=0, high=1), 1, True),
    *(
        ordered("nanquantile", GAPS, 0.4, 1, interpolation=kind)
        for kind in ("linear", "lower", "higher", "midpoint", "nearest")
    ),
    counted("unique", T(4, 5), dtypes=("int64", "bool", "bfloat16")),
    counted("unique", T(4, 5), return_inverse=True, return_counts=True),
    counted("unique", T(2, 9, low=0, high=2), return_inverse=True, return_counts=True, dim=1),
    counted("unique_consecutive", T(12, low=0, high=2), return_inverse=True, return_counts=True),
    Case("searchsorted", EDGES, T(2, 3), grads=0, dtypes=("float32", "int64")),
    Case("searchsorted", T(2, 5, transform=np.sort), T(2, 7), side="right", dtypes=COUNTED),
    Case("searchsorted", Fixed([3, 1, 2]), 2.5, sorter=Fixed([1, 2, 0]), grads=0),
    Case("bucketize", T(2, 3), EDGES, right=True, out_int32=True, grads=0),
    Case("isin", T(3, 4), T(2), dtypes=COUNTED),
    Case("isin", 1, T(4), invert=True, dtypes=COUNTED),
    Case("hash_tensor", T(2, 3, 5), (0, 2), grads=0, dtypes=("float32", "int64")),
    counted("bincount", T(9, low=0), minlength=5),
    counted("bincount", Fixed([1, 3, 1]), T(3), dtypes=SINGLE, grads=0),
    ordered("histc", T(20), 4, grads=0),
    ordered("histc", T(20), 3, -1, 2, grads=0),
    counted("histogram", T(20), 4, density=True, dtypes=SINGLE, grads=0),
    ordered("histogram", T(20), EDGES, weight=T(20), grads=0),
    ordered("histogramdd", T(20, 2), [2, 3], range=[-2, 2, -3, 3], grads=0),
]

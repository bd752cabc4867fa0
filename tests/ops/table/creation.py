import functools

from tests.ops.table.case import EVERY, Case, T

WINDOWS = ("bartlett", "blackman", "hamming", "hann", "kaiser")


def made(name, *args, dtypes=("float32",), **kwargs):
    """A factory, given the dtype and the device under test."""

    def call(lib, like, *args, **kwargs):
        factory = functools.reduce(getattr, name.split("."), lib)
        return factory(*args, dtype=like.dtype, device=like.device, **kwargs)

    return Case(name, T(), *args, call=call, dtypes=dtypes, grads=0, **kwargs)


def zeroed(name, *args, **kwargs):
    """A factory that sets no values."""

    def call(lib, like, *args):
        if name.startswith("new_"):
            return getattr(like, name)(*args).zero_()
        return getattr(lib, name)(*(args or [like]), device=like.device).zero_()

    return Case(name, T(2, 3), *args, call=call, grads=0)


CASES = [
    made("zeros", 2, 3, dtypes=EVERY),
    made("ones", (2, 3), dtypes=EVERY),
    made("full", (2, 3), 1, dtypes=EVERY),
    made("scalar_tensor", 2.5),
    made("eye", 2, 3, dtypes=EVERY),
    made("arange", 5, dtypes=("float32", "int64")),
    made("arange", 2, -1, -0.7, dtypes=("float32", "bfloat16")),
    made("linspace", -1, 2, 7, dtypes=("float32", "int64", "complex64")),
    made("logspace", -1, 2, 4, 3),
    made("tril_indices", 4, 3, -1, dtypes=("int64",)),
    made("triu_indices", 3, 5, 1, dtypes=("int64",)),
    *(made(f"{name}_window", 6) for name in WINDOWS),
    *(made(f"signal.windows.{name}", 6) for name in (*WINDOWS, "cosine", "gaussian", "nuttall")),
    made("signal.windows.exponential", 6, center=1, tau=2, sym=False),
    made("signal.windows.general_cosine", 5, a=(0.5, 0.3, 0.2), sym=False),
    made("signal.windows.general_hamming", 5, alpha=0.6),
    zeroed("empty", 2, 3),
    zeroed("empty_like"),
    zeroed("empty_strided", (2, 3), (1, 4)),
    zeroed("empty_permuted", (2, 3, 4), (1, 2, 0)),
    zeroed("new_empty", 4),
    zeroed("new_empty_strided", (2, 3), (1, 2)),
    Case("zeros_like", T(2, 3), dtypes=EVERY, grads=0),
    Case("ones_like", T(2, 3), dtypes=EVERY, grads=0),
    Case("full_like", T(2, 3), 2.5, dtypes=EVERY, grads=0),
    Case("new_zeros", T(), 2, 3, grads=0),
    Case("new_ones", T(), (2,), grads=0),
    Case("new_full", T(), (2,), 7, grads=0),
    Case("new_tensor", T(), [1, 2], grads=0),
]

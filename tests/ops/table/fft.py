from tests.ops.table.case import Case, T

REAL, ANY = ("float32", "int64"), ("float32", "complex64")
TRANSFORMS = {"fft": ANY, "ifft": ANY, "irfft": ANY, "hfft": ANY, "rfft": REAL, "ihfft": REAL}
WINDOW = T(6, low=0.5, high=1, transform=lambda a: a.real)

CASES = [
    case
    for name, dtypes in TRANSFORMS.items()
    for case in (
        Case(f"fft.{name}", T(2, 6), dtypes=dtypes),
        Case(f"fft.{name}", T(4, 3), 5, 0, "forward", dtypes=dtypes),
        Case(f"fft.{name}2", T(2, 3, 4), norm="ortho", dtypes=dtypes),
        Case(f"fft.{name}n", T(3, 2, 4), (3, 5), (2, 0), dtypes=dtypes),
    )
] + [
    Case("fft.fftshift", T(3, 4)),
    Case("fft.ifftshift", T(3, 5), 1),
    Case("fft.fftfreq", 5, 0.5, meta=False),
    Case("fft.rfftfreq", 6, meta=False),
    Case("stft", T(2, 20), 8, 2, 6, WINDOW, return_complex=True, dtypes=ANY),
    Case("stft", T(20), 8, center=False, normalized=True, return_complex=False, dtypes=REAL[:1]),
    Case("istft", T(2, 5, 6), 8, 2, dtypes=ANY[1:]),
    Case("istft", T(6, 4), 6, 2, window=WINDOW, return_complex=True, length=12, dtypes=ANY[1:]),
]

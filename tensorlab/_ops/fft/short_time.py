"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorlab._base.dtypes import FLOATING
from tensorlab._core.composites import cast_whole
from tensorlab._core.operands import expect_tensor
from tensorlab._ops.creation import arange
from tensorlab._ops.fft.transforms import fft, ifft, irfft, rfft
from tensorlab._ops.pointwise.parts import view_as_real
from tensorlab._ops.reductions.truth import require
from tensorlab._ops.shape import cat

if TYPE_CHECKING:
    from tensorlab._tensor import Tensor


def _zero_padded(x: Tensor, before: int, after: int) -> Tensor:
    return cat([x.new_zeros(*x.shape[:-1], before), x, x.new_zeros(*x.shape[:-1], after)], -1)


def _framing(
    op: str, like: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, int, Tensor]:
    """The hop, the window's own length, and the window centred in `n_fft` samples."""
    hop, length = n_fft // 4 if hop is None else hop, n_fft if length is None else length
    if hop <= 0 or not 0 < length <= n_fft:
        raise RuntimeError(
            f"{op}: expected hop_length > 0 and 0 < win_length <= n_fft, got {hop}, "
            f"{length} and {n_fft}"
        )
    if window is None:
        window = like.new_ones(length, dtype=like.dtype.to_real())
    expect_tensor(window, op, "window")
    if window.shape != (length,):
        raise RuntimeError(f"{op}: expected a window of shape [{length}], got {list(window.shape)}")
    return hop, length, _zero_padded(window, (n_fft - length) // 2, (n_fft - length + 1) // 2)


def _extended(signal: Tensor, margin: int, mode: str) -> Tensor:
    size = signal.shape[-1]
    if mode == "constant":
        return _zero_padded(signal, margin, margin)
    most = {"reflect": size - 1, "circular": size, "replicate": margin if size else -1}
    if mode not in most or margin > most[mode]:
        raise RuntimeError(
            f"stft: cannot pad {size} samples by {margin} with pad_mode={mode!r}; 'constant' "
            f"always can, and {list(most)} need a long enough signal"
        )
    at = arange(-margin, size + margin, device=signal.device)
    if mode == "reflect":
        at = size - 1 - (size - 1 - at.abs()).abs()
    return signal.index_select(-1, at % size if mode == "circular" else at.clamp(0, size - 1))


@cast_whole
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectra of overlapping windows of a signal, as (frequency, frame)."""
    expect_tensor(input, "stft")
    if input.ndim not in (1, 2) or input.dtype._kind < FLOATING:
        raise RuntimeError(
            f"stft: expected a 1D or 2D tensor of floats, got {list(input.shape)} of {input.dtype}"
        )
    hop, length, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or window.is_complex()
    if return_complex is None and not is_complex:
        raise RuntimeError("stft requires the return_complex parameter be given for real inputs")
    if (onesided and is_complex) or (center and align_to_window is not None):
        raise RuntimeError(
            "stft: onesided needs a real signal and window, and align_to_window needs center=False"
        )
    if center:
        input = _extended(input, n_fft // 2, pad_mode)
    if n_fft > input.shape[-1]:
        raise RuntimeError(
            f"stft: expected n_fft <= {input.shape[-1]}, the signal's length, got {n_fft}"
        )
    if align_to_window:
        input = _zero_padded(input, (n_fft - length) // 2, (n_fft - length + 1) // 2)
    transform = rfft if (not is_complex if onesided is None else onesided) else fft
    spectra = transform(
        input.unfold(-1, n_fft, hop) * window, norm="ortho" if normalized else None
    ).mT
    return spectra if return_complex is None or return_complex else view_as_real(spectra)


def _overlap_added(frames: Tensor, hop: int) -> Tensor:
    *batch, count, width = frames.shape
    starts = arange(count, device=frames.device).unsqueeze(1) * hop
    places = (starts + arange(width, device=frames.device)).flatten()
    return frames.new_zeros(*batch, width + hop * (count - 1)).index_add(
        -1, places, frames.flatten(-2)
    )


def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to the input."""
    expect_tensor(input, "istft")
    if input.ndim not in (2, 3) or not input.is_complex() or not input.numel():
        raise RuntimeError(
            "istft: expected complex spectra in 2 or 3 dimensions, "
            f"got {list(input.shape)} of {input.dtype}"
        )
    hop, width, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    bins = input.shape[-2]
    onesided = bins != n_fft if onesided is None else onesided
    if bins != (n_fft // 2 + 1 if onesided else n_fft) or hop > width:
        raise RuntimeError(
            f"istft: {bins} frequencies do not fit n_fft={n_fft} with onesided={onesided}, or "
            f"hop_length={hop} is more than win_length={width}"
        )
    if onesided if return_complex else window.is_complex():
        raise RuntimeError(
            "istft: a complex window needs return_complex=True, and that needs onesided=False"
        )
    frames = (ifft if return_complex else irfft)(
        input.mT, n_fft, norm="ortho" if normalized else None
    )
    signal = _overlap_added(frames * window, hop)
    envelope = _overlap_added((window * window).expand(input.shape[-1], n_fft), hop)
    start = n_fft // 2 if center else 0
    kept = slice(start, len(envelope) - start if length is None else start + length)
    require(
        envelope[kept].abs() >= 1e-11,
        "istft: window overlap add min is zero: no window covers some samples. Use a shorter hop, "
        "or center=True.",
    )
    signal = signal[..., kept] / envelope[kept]
    return signal if length is None else _zero_padded(signal, 0, length - signal.shape[-1])

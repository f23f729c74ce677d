"""Fourier transforms. The standard defines its three windows by other operators."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers import compositions as c
from netkiln.importers.compositions import fourier
from netkiln.importers.compositions.complex_numbers import Complex
from netkiln.importers.onnx.registry import handles
from netkiln.support import Array, DType, require
from netkiln.support.limits import check_computed


@handles("DFT")
def dft(
    b: Builder,
    x: Value,
    length: int | None = None,
    axis: int = -2,
    *,
    inverse: int,
    onesided: int,
) -> Value:
    axis = normalize_axis(axis, x.rank)
    require(axis < x.rank - 1, "the last axis holds the parts of a number, and is no signal")
    z = Complex.from_pairs(b, x).map(lambda part: b.move_axis(part, axis, -1))
    if inverse and onesided:
        length = 2 * (z.shape[-1] - 1) if length is None else length
        signal = fourier.real_dft(b, z, length, inverse=True) / length
        return b.unsqueeze(b.move_axis(signal, -1, axis), -1)
    require(not onesided or z.imag is None, "a complex signal has no one-sided transform")
    length = z.shape[-1] if length is None else length
    z = fourier.dft(b, z, length, inverse=bool(inverse), onesided=bool(onesided))
    return z.map(lambda part: b.move_axis(part / length if inverse else part, -1, axis)).as_pairs()


@handles("STFT")
def stft(
    b: Builder,
    x: Value,
    step: int,
    window: Value | None = None,
    length: int | None = None,
    *,
    onesided: int,
) -> Value:
    """PyTorch's exporter leaves out a real signal's last axis, and ONNX Runtime allows that."""
    require(x.rank in (2, 3), f"expected a batch of signals, not {x}")
    z = Complex(x) if x.rank == 2 else Complex.from_pairs(b, x)
    require(not onesided or z.imag is None, "a complex signal has no one-sided transform")
    if length is None:
        length = z.shape[1] if window is None else window.size
    require(window is None or window.size == length, f"{window} is no window of {length}")
    return fourier.stft(b, z, length, step, window, onesided=bool(onesided)).as_pairs()


@handles("MelWeightMatrix", widens_halves=False)
def mel_weights(
    b: Builder,
    bands: int,
    length: int,
    rate: int,
    low: Array,
    high: Array,
    *,
    output_datatype: DType,
) -> Value:
    """The triangles' corners are whole bins, and as in ONNX Runtime the last is short of `high`."""
    require(min(bands, length, rate) > 0, "the bands, the length and the rate must be positive")
    require(low.size == high.size == 1, "each edge must be one number")
    check_computed(bins := length // 2 + 1, bands)
    edges = np.array([low.item(), high.item()], np.float64)
    are_inside = 0 <= edges[0] <= edges[1] and (length + 1) * edges[1] // rate < bins
    require(are_inside, f"the edges {edges.tolist()} are not within the spectrum")
    first, last = 2595 * np.log10(1 + edges / 700)
    mels = first + c.counting(bands + 2) * ((last - first) / (bands + 2))
    corners = np.floor((length + 1) * (700 * (10 ** (mels / 2595) - 1)) / rate)
    left, peak, right, at = corners[:-2], corners[1:-1], corners[2:], c.counting(bins)[:, None]
    slopes = np.where(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
    return b.constant(np.where(at == peak, 1, np.maximum(slopes, 0)), output_datatype)

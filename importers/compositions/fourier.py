"""Discrete Fourier transforms along the last axis, as products of matrices.

A short one is one product. A longer one takes a few stages of them, and so n log n operations.
"""

import math

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_dtype
from netkiln.importers.compositions.complex_numbers import Complex, roots_of_unity
from netkiln.importers.compositions.indexing import counting
from netkiln.importers.compositions.shapes import as_matrix
from netkiln.support import Array, Kind, is_fixed, require, require_all

_LONGEST_PRODUCT = 512  # up to which the transpositions between stages cost more than they save
_LONGEST_STAGE, _LARGEST_RADIX = 128, 64


def dft(
    b: Builder, z: Complex, length: int, *, inverse: bool = False, onesided: bool = False
) -> Complex:
    """Of `z` cut or padded with zeros to `length`. Neither direction is scaled.

    A one-sided result has only the first half of the bins, which mirror the rest if `z` is real.
    """
    common_dtype(z.real, kinds=Kind.FLOAT)
    require((length := int(length)) > 0, f"there is no transform of length {length}")
    z = z.map(lambda x: _at_most(b, x, length))
    bins = length // 2 + 1 if onesided else length
    return _transform(b, z, length, bins, 1 if inverse else -1, _LONGEST_PRODUCT)


def real_dft(b: Builder, half: Complex, length: int, *, inverse: bool) -> Value:
    """The transform of the first half of a mirrored sequence, which is real."""
    half = half.map(lambda x: _at_most(b, x, int(length) // 2 + 1))
    occurrences = np.where(2 * counting(half.shape[-1]) % max(length, 1), 2, 1)
    return dft(b, half.map(lambda x: x * occurrences), length, inverse=inverse).real


def _at_most(b: Builder, x: Value, length: int) -> Value:
    """The last axis becomes fixed, if it was not."""
    extent = x.shape[-1]
    if not is_fixed(extent):
        x, extent = b.pad_axis(x, -1, 0, length), length
    return b.slice(x, -1, 0, min(extent, length))


def _transform(b: Builder, z: Complex, length: int, bins: int, sign: int, longest: int) -> Complex:
    """The first `bins` sums of `z[j] * exp(sign 2 pi i j k / length)`. `z` may end early."""
    radices = range(min(math.isqrt(length), _LARGEST_RADIX), 0, -1)
    radix = next(n for n in radices if length % n == 0)
    if length > longest and radix > 1:
        return _cooley_tukey(b, z, radix, length // radix, bins, sign)
    if length > _LONGEST_PRODUCT:
        return _bluestein(b, z, length, bins, sign)
    matrix = _powers(b, z, z.shape[-1], bins, length, sign)
    rows = z.map(lambda x: as_matrix(b, x, -1))
    return rows.times(matrix, b.matmul).map(lambda x: b.reshape(x, (*z.shape[:-1], bins)))


def _powers(b: Builder, like: Complex, rows: int, columns: int, order: int, sign: int) -> Complex:
    powers = sign * np.outer(counting(rows), counting(columns))
    return Complex.constant(b, roots_of_unity(powers, order), like.real.dtype)


def _cooley_tukey(b: Builder, z: Complex, height: int, width: int, bins: int, sign: int) -> Complex:
    """Transforms the columns of `z` as a matrix, turns each element, and transforms the rows."""
    *batch, extent = z.shape
    rows, columns = -(-extent // width), -(-bins // height)

    def transposed(x: Value) -> Value:
        return b.move_axis(x, -1, -2)

    z = z.map(lambda x: b.pad_axis(x, -1, 0, rows * width - extent))
    z = z.map(lambda x: transposed(b.reshape(x, (*batch, rows, width))))
    z = _transform(b, z, height, height, sign, _LONGEST_STAGE).map(transposed)
    z = z.times(_powers(b, z, height, width, height * width, sign))
    z = _transform(b, z, width, columns, sign, _LONGEST_STAGE).map(transposed)
    return z.map(lambda x: b.slice(b.reshape(x, (*batch, columns * height)), -1, 0, bins))


def _bluestein(b: Builder, z: Complex, length: int, bins: int, sign: int) -> Complex:
    """As `2 j k = j**2 + k**2 - (k - j)**2`, it is a convolution, for which any length will do."""
    extent = z.shape[-1]
    padded = 1 << (extent + bins - 2).bit_length()

    def chirp(places: Array) -> Array:
        return roots_of_unity(sign * (places**2 % (2 * length)), 2 * length)

    def times(z: Complex, factors: Array) -> Complex:
        return z.times(Complex.constant(b, factors, z.real.dtype))

    places = counting(padded)
    response = np.fft.fft(chirp(np.where(places < bins, places, places - padded)).conj()) / padded
    z = _transform(b, times(z, chirp(places[:extent])), padded, padded, -1, _LONGEST_STAGE)
    z = _transform(b, times(z, response), padded, bins, 1, _LONGEST_STAGE)
    return times(z, chirp(places[:bins]))


def centered_window(b: Builder, window: Value, length: int) -> Value:
    """Padded with zeros to the length of a frame."""
    require_all([window.rank == 1, window.size <= length], f"{window} is no window for {length}")
    before = (length - window.size) // 2
    return b.pad_axis(window, 0, before, length - window.size - before)


def stft(
    b: Builder, z: Complex, length: int, step: int, window: Value | None, *, onesided: bool
) -> Complex:
    """The last axis becomes one of frames and one of bins."""
    extent = z.shape[-1]
    require(step > 0, f"frames cannot be {step} apart")
    require(extent >= length, f"a signal of {extent} has no frame of {length}")
    starts, offsets = (b.cast(b.iota(n), np.int32) for n in ((extent - length) // step + 1, length))
    frames = z.map(lambda x: b.gather(x, b.unsqueeze(starts * step, 1) + offsets, -1))
    if window is not None:
        frames = frames.times(Complex(centered_window(b, window, length)))
    return dft(b, frames, length, onesided=onesided)


def overlap_add(b: Builder, frames: Value, step: int) -> Value:
    """Sums the rows of each matrix, of which each starts `step` later than the last."""
    *batch, count, length = frames.shape
    hops = -(-length // step)
    x = b.reshape(b.pad_axis(frames, -1, 0, hops * step - length), (*batch, count, hops, step))
    # A row for each hop of a frame. Cut into rows one hop shorter, each starts a hop later.
    x = b.pad_axis(b.move_axis(x, -2, -3), -2, 0, hops)
    width = (count + hops - 1) * step
    x = b.slice(b.reshape(x, (*batch, hops * (width + step))), -1, 0, hops * width)
    sums = b.reduce("sum", b.reshape(x, (*batch, hops, width)), [-2], keep=False)
    return b.slice(sums, -1, 0, (count - 1) * step + length)

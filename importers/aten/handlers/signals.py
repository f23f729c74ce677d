"""Fourier transforms and windows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.arguments import Pack, fitted
from netkiln.importers.aten.arguments import Ints, adapted
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.complex_tensors import ComplexTensor
from netkiln.importers.aten.handlers import joining, resampling
from netkiln.importers.aten.promotion import floating
from netkiln.importers.aten.registry import handles
from netkiln.importers.compositions import fourier
from netkiln.importers.compositions.complex_numbers import Complex
from netkiln.support import Array, DType, is_fixed, maximum, minimum, require, require_all
from netkiln.support.limits import check_computed

Signal: TypeAlias = ComplexTensor | Value
Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None

_LEAST_OVERLAP = 1e-11
_GIVE_REALS = "irfft", "hfft"
_BY_ROOT, _BY_COUNT = 1, 2  # PyTorch's numbers for how a transform is scaled


def _complex(b: Builder, x: Signal) -> Complex:
    return x.value if isinstance(x, ComplexTensor) else Complex(floating(b, x))


def _along(b: Builder, z: Complex, axis: int, length: int, kind: str) -> Complex:
    """The unscaled transform that `torch.fft` calls `kind`."""
    z = z.map(lambda x: b.move_axis(x, axis, -1))
    if kind in _GIVE_REALS:
        z = Complex(fourier.real_dft(b, z, length, inverse=kind == "irfft"))
    else:
        onesided = kind in ("rfft", "ihfft")
        require(not onesided or z.imag is None, "its input must be real")
        z = fourier.dft(b, z, length, inverse=kind.startswith("i"), onesided=onesided)
    return z.map(lambda x: b.move_axis(x, -1, axis))


def _transforms(*suffixes: str) -> str:
    kinds = "fft", "ifft", "rfft", "irfft", "hfft", "ihfft"
    return " ".join(f"fft_{kind}{suffix}" for kind in kinds for suffix in suffixes)


@handles(_transforms(""))
def fft(b: AtenBuilder, x: Signal, length: int | None, axis: int, norm: Norm) -> Signal:
    return fftn(b, x, None if length is None else [length], [axis], norm)


@handles(_transforms("2", "n"))
def fftn(b: AtenBuilder, x: Signal, sizes: Ints | None, axes: Ints | None, norm: Norm) -> Signal:
    kind, z = b.operator.removeprefix("fft_").rstrip("2n"), _complex(b, x)
    rank, is_inverse, gives_real = len(z.shape), kind[0] == "i", kind in _GIVE_REALS
    axes = list(range(rank - len(sizes or z.shape), rank)) if axes is None else axes
    c.distinct_axes(axes, rank)
    require(
        axes and len(sizes or axes) == len(axes), f"the sizes {sizes} do not fit the axes {axes}"
    )
    own = [z.shape[axis] for axis in axes]
    own[-1] = 2 * (own[-1] - 1) if gives_real else own[-1]
    lengths = [int(n if int(m) == -1 else m) for n, m in zip(own, sizes or own, strict=True)]
    scaling = _BY_ROOT if norm == "ortho" else _BY_COUNT * (is_inverse != (norm == "forward"))
    return _transformed(b, z, kind, axes, lengths, scaling)


def _transformed(
    b: Builder, z: Complex, kind: str, axes: Ints, lengths: Ints, scaling: int
) -> Signal:
    """Only the last of the axes is one-sided. It goes first from a real signal, and last to one."""
    gives_real = kind in _GIVE_REALS
    kinds = ["ifft" if kind[0] == "i" else "fft"] * (len(axes) - 1) + [kind]
    steps = list(zip(axes, lengths, kinds, strict=True))
    for step in steps if gives_real else reversed(steps):
        z = _along(b, z, *step)
    if scaling:
        z = z.map(lambda part: part * math.prod(lengths) ** (-0.5 if scaling == _BY_ROOT else -1))
    return z.real if gives_real else ComplexTensor.of(z)


@handles("_fft_c2c _fft_r2c _fft_c2r")
def native_fft(b: AtenBuilder, x: Signal, axes: Ints, scaling: int, last: bool | int) -> Signal:
    """`last` says whether it is forward, whether it is one-sided, or how long the result is."""
    z = _complex(b, x)
    c.distinct_axes(axes, len(z.shape))
    require(axes, "it has no axes")
    lengths = [int(z.shape[axis]) for axis in axes]
    if b.operator == "_fft_c2r":
        return _transformed(b, z, "irfft", axes, [*lengths[:-1], int(last)], scaling)
    kinds = ("ifft", "fft") if b.operator == "_fft_c2c" else ("fft", "rfft")
    return _transformed(b, z, kinds[bool(last)], axes, lengths, scaling)


@handles("fft_fftshift fft_ifftshift")
def shift(b: AtenBuilder, x: Value, axes: Ints | None) -> Value:
    axes = list(range(x.rank)) if axes is None else axes
    c.distinct_axes(axes, x.rank)
    sign = 1 if b.operator == "fft_fftshift" else -1
    return joining.roll(b, x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


@handles("fft_fftfreq fft_rfftfreq")
def frequencies(b: AtenBuilder, count: int, spacing: float, dtype: DType | None, *_: Any) -> Value:
    require(count > 0 and spacing, f"{count} samples that are {spacing} apart have no frequencies")
    check_computed(count)
    function = np.fft.fftfreq if b.operator == "fft_fftfreq" else np.fft.rfftfreq
    return b.constant(function(int(count), spacing), np.float32 if dtype is None else dtype)


@dataclass(frozen=True)
class _Framing(Pack):
    length: int
    hop: int | None
    window_length: int | None
    window: Value | None

    @property
    def step(self) -> int:
        return self.length // 4 if self.hop is None else self.hop

    def weights(self, b: Builder, dtype: DType) -> Value:
        size = self.length if self.window_length is None else self.window_length
        window = b.full((size,), 1, dtype) if self.window is None else b.cast(self.window, dtype)
        require(window.size == size, f"{window} is no window of {size}")
        return window


@handles("stft")
def stft(
    b: Builder,
    x: Signal,
    framing: _Framing,
    centers: bool,
    pad_mode: str,
    normalizes: bool,
    onesided: bool | None,
    gives_complex: bool | None,
    aligns_to_window: bool | None = None,
) -> Signal:
    z, length = _complex(b, x), framing.length
    require(len(z.shape) in (1, 2), f"expected a signal or a batch of them, not {x}")
    is_real, window = z.imag is None, framing.weights(b, z.real.dtype)
    require(is_real or not onesided, "a complex signal has no one-sided transform")
    if centers or aligns_to_window:
        margin = (length if centers else length - window.size) // 2
        require(pad_mode != "reflect" or margin < z.shape[-1], "the signal is too short to reflect")
        require(centers or (length - window.size) % 2 == 0, "the window cannot be aligned")
        z = z.map(lambda part: resampling.pad(b, part, [margin, margin], pad_mode))
    window = window * int(length) ** -0.5 if normalizes and length else window
    z = fourier.stft(b, z, length, framing.step, window, onesided=is_real and onesided is not False)
    z = z.map(lambda part: b.move_axis(part, -1, -2))
    stays_complex = not is_real if gives_complex is None else gives_complex
    return ComplexTensor.of(z) if stays_complex else z.as_pairs()


@handles("stft")
def uncentered_stft(
    b: Builder, x: Signal, framing: _Framing, normalizes: bool, *flags: bool | None
) -> Signal:
    onesided, gives_complex, aligns, *_ = *flags, None, None, None
    return stft(b, x, framing, False, "constant", normalizes, onesided, gives_complex, aligns)


@handles("istft")
def istft(
    b: Builder,
    x: Signal,
    framing: _Framing,
    centers: bool,
    normalizes: bool,
    onesided: bool | None,
    samples: int | None,
    gives_complex: bool = False,
) -> Signal:
    z = x.value if isinstance(x, ComplexTensor) else Complex.from_pairs(b, x)  # as before 2.0
    require(len(z.shape) in (2, 3), f"expected a spectrogram or a batch of them, not {x}")
    (bins, frames), length, step = z.shape[-2:], int(framing.length), int(framing.step)
    onesided = bins != length if onesided is None else onesided
    require_all(
        [bins == (length // 2 + 1 if onesided else length), frames > 0, step > 0],
        f"{x} has no frames of {length} that are {step} apart",
    )
    require(not (onesided and gives_complex), "a one-sided spectrogram has no complex signal")
    z = z.map(lambda part: b.move_axis(part, -1, -2))
    if gives_complex:
        z = fourier.dft(b, z, length, inverse=True)
    else:
        z = Complex(fourier.real_dft(b, z, length, inverse=True))
    window = fourier.centered_window(b, framing.weights(b, z.real.dtype), length)
    start, whole = length // 2 * centers, length + (frames - 1) * step
    stop = whole - start if samples is None else start + samples

    def joined(rows: Value) -> Value:
        return b.slice(fourier.overlap_add(b, rows, step), -1, start, minimum(stop, whole))

    overlap = joined(b.broadcast(window * window, (frames, length)))
    if is_fixed(overlap.size) and (known := b.computed(overlap)) is not None:
        overlap = b.constant(known)
    overlap = b.check(overlap, overlap >= _LEAST_OVERLAP, "the windows leave a sample out")
    z = z.map(
        lambda rows: joined(rows * (window * length ** (-0.5 if normalizes else -1))) / overlap
    )
    z = z.map(lambda signal: b.pad_axis(signal, -1, 0, maximum(stop - whole, 0)))
    return ComplexTensor.of(z) if gives_complex else z.real


def _hamming(count: int, alpha: float = 0.54, beta: float = 0.46) -> Array:
    return alpha - beta * np.cos(np.linspace(0, 2 * np.pi, count))


_SYMMETRIC_WINDOWS: dict[str, Callable[..., Array]] = {
    "bartlett_window": np.bartlett,
    "blackman_window": np.blackman,
    "hamming_window": _hamming,
    "hann_window": np.hanning,
    "kaiser_window": lambda count, beta=12.0: np.kaiser(count, beta),
}


@handles(" ".join(_SYMMETRIC_WINDOWS))
def window(b: AtenBuilder, count: int, *rest: Any) -> Value:
    """Whether it is periodic and its coefficients may precede the type, layout, device and pin."""
    require(len(rest) >= 4 and count >= 0, "its arguments are malformed")
    check_computed(count := int(count))
    is_periodic, *coefficients = rest[:-4] or [True]
    weights = _SYMMETRIC_WINDOWS[b.operator](count + is_periodic, *coefficients)[:count]
    dtype = np.float32 if rest[-4] is None else fitted(rest[-4], DType, adapted)
    return b.constant(weights if count > 1 else np.ones(count), dtype)

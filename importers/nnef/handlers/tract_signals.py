"""tract's Fourier transforms. The last axis holds a number's two parts, and nothing is scaled."""

from netkiln.dialect import Builder, Value
from netkiln.importers.compositions import fourier
from netkiln.importers.compositions.complex_numbers import Complex
from netkiln.importers.compositions.precision import widening_halves
from netkiln.importers.nnef.registry import operation
from netkiln.support import require


def _signals(b: Builder, x: Value, axis: int) -> Complex:
    fits = 0 <= axis < x.rank - 1 and x.shape[-1] == 2
    require(fits, f"{x} has no complex signals along axis {axis}")
    return Complex.from_pairs(b, b.move_axis(x, axis, -2))


@widening_halves
def _fft(b: Builder, x: Value, axis: int, inverse: bool) -> Value:
    z = _signals(b, x, axis)
    return b.move_axis(fourier.dft(b, z, z.shape[-1], inverse=inverse).as_pairs(), -2, axis)


@widening_halves
def _stft(b: Builder, x: Value, axis: int, frame: int, stride: int, window: Value | None) -> Value:
    y = fourier.stft(b, _signals(b, x, axis), frame, stride, window, onesided=False).as_pairs()
    return b.move_axis(b.move_axis(y, -3, axis), -2, axis + 1)


@operation
def tract_core_fft(b: Builder, input: Value, axis: int, inverse: bool) -> Value:
    return _fft(b, input, axis, inverse)


@operation
def tract_core_stft(
    b: Builder, input: Value, axis: int, frame: int, stride: int, window: Value | None = None
) -> Value:
    is_absent = window is None or window.dtype == bool  # the declared default is `false`
    return _stft(b, input, axis, frame, stride, None if is_absent else window)

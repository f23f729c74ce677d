"""The sine and cosine of any float32, to its last digit. They are computed in float64."""

from math import factorial, ldexp, pi

from netkiln._mlir import math
from netkiln.pipelines.formulas.doubles import series
from netkiln.pipelines.scalar import F32, F64, Scalar, where

# 1 / 2π in pieces so short that a product with a float32 is exact, and enough of them to leave the
# largest one a fraction of 64 bits.
_PIECE_BITS, _PIECES = 28, 7
_INVERSE_TURN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107
_MASK = (1 << _PIECE_BITS) - 1
_TURNS_PER_RADIAN = [
    ldexp(_INVERSE_TURN >> _PIECE_BITS * (_PIECES - n) & _MASK, -_PIECE_BITS * n)
    for n in range(1, _PIECES + 1)
]
_SINE = [(-1) ** n * (2 * pi) ** (2 * n + 1) / factorial(2 * n + 1) for n in range(8)]


def sin(x: Scalar) -> Scalar:
    return where(x.equals(0), x, _sine_of_turns(_turns(x)))  # keeps the sign of 0


def cos(x: Scalar) -> Scalar:
    return _sine_of_turns(0.25 - _turns(x).apply(math.absf))


def _turns(x: Scalar) -> Scalar:
    """The angle as a part of a turn, from -1/2 to 1/2. This is Payne and Hanek's reduction."""
    wide = x.convert(F64)
    return _fraction(sum((_fraction(wide * piece) for piece in _TURNS_PER_RADIAN), wide.like(0)))


def _fraction(x: Scalar) -> Scalar:
    return x - x.apply(math.roundeven)


def _sine_of_turns(turns: Scalar) -> Scalar:
    near = where(turns > 0.25, 0.5 - turns, where(turns < -0.25, -0.5 - turns, turns))
    return (near * series(near * near, _SINE)).convert(F32)

"""A small constant matrix times registers, in few instructions."""

import itertools
from collections.abc import Sequence

import numpy as np

from netkiln.pipelines.emit.register import Register, fma
from netkiln.support import Array, Kind


def times(matrix: Array, values: Sequence[Register]) -> list[Register]:
    """Opposite points give two columns, or two rows, that differ only in some signs.

    Such columns take the sum and the difference of their values, and such rows share their halves.
    """
    matrix, values = matrix.copy(), list(values)
    for first, second in _mirrored(matrix.T):
        values[first], values[second] = (
            values[first] + values[second],
            values[first] - values[second],
        )
        matrix[:, [first, second]] = np.transpose(_halves(matrix[:, first], matrix[:, second]))
    results: dict[int, Register] = {}
    for first, second in _mirrored(matrix):
        alike, opposite = _halves(matrix[first], matrix[second])
        factor = opposite[opposite != 0][-1]
        even, odd = _combination(alike, values), _combination(opposite / factor, values)
        results |= {first: _plus(even, factor, odd), second: _plus(even, -factor, odd)}
    return [
        results[n] if n in results else _combination(row, values) for n, row in enumerate(matrix)
    ]


def _halves(first: Array, second: Array) -> tuple[Array, Array]:
    return (first + second) / 2, (first - second) / 2


def _mirrored(rows: Array) -> list[tuple[int, int]]:
    return [
        (at, at + 1)
        for at, pair in enumerate(itertools.pairwise(rows))
        if np.array_equal(*np.abs(pair)) and all(half.any() for half in _halves(*pair))
    ]


def _combination(factors: Array, values: Sequence[Register]) -> Register:
    terms = [(factor, x) for factor, x in zip(factors, values, strict=True) if factor]
    (factor, x), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = x if factor == 1 else x * factor
    for factor, x in rest:
        total = _plus(total, factor, x)
    return total


def _plus(total: Register, factor: float, x: Register) -> Register:
    if abs(factor) == 1:
        return total + x if factor > 0 else total - x
    return fma(x, factor, total) if x.kind is Kind.FLOAT else total + x * factor

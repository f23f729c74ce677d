"""Sums of products that reduce to matrix multiplication."""

import itertools
import math
import re
from collections.abc import Sequence

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_shape, is_one
from netkiln.support import is_integer, require

_TERM = r"[^\W\d]*(\.\.\.)?[^\W\d]*"


def matmul(b: Builder, lhs: Value, rhs: Value) -> Value:
    """As NumPy's: a vector is a row on the left and a column on the right, and that axis goes."""
    rows = b.unsqueeze(lhs, 0) if lhs.rank == 1 else lhs
    columns = b.unsqueeze(rhs, 1) if rhs.rank == 1 else rhs
    product = _of_integers(b, rows, columns) if is_integer(lhs.dtype) else b.matmul(rows, columns)
    kept = lhs.shape[-2:-1] + (rhs.shape[-1:] if rhs.rank > 1 else ())
    return b.reshape(product, product.shape[:-2] + kept)


def _of_integers(b: Builder, lhs: Value, rhs: Value) -> Value:
    """They are multiplied and summed, since the dialect's product takes floats."""
    require(lhs.rank and rhs.rank, problem := f"cannot multiply {lhs} by {rhs}")
    common_shape(lhs.shape[-1:], rhs.shape[-2:-1], problem)
    return b.reduce("sum", b.unsqueeze(lhs, -1) * b.unsqueeze(rhs, -3), [-2], keep=False)


def linear(b: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    """`weight` has a row for each output."""
    product = matmul(b, x, b.transpose(weight, reversed(range(weight.rank))))
    return product if bias is None else product + bias


def attention(
    b: Builder, query: Value, key: Value, value: Value, scale: float, mask: Value | None = None
) -> Value:
    """Scaled dot-product attention. The mask is added to the scores."""
    scores = b.matmul(query, b.move_axis(key, -1, -2)) * scale
    return b.matmul(b.softmax(scores if mask is None else scores + mask, -1), value)


def einsum(b: Builder, equation: str, operands: Sequence[Value]) -> Value:
    """As NumPy's. Axes of size 1 broadcast, and may also appear and vanish."""
    terms, result = _subscripts(equation, operands)
    product, *others = (_Labelled(b, *pair) for pair in zip(operands, terms, strict=True))
    for at, other in enumerate(others, 2):
        product = product.times(other, keep=result + "".join(terms[at:]))
    return product.summed(keep=result).grouped(*result)


def _subscripts(equation: str, operands: Sequence[Value]) -> tuple[list[str], str]:
    """A label for each axis of the operands and the result. Numerals stand in for `...`."""
    problem = f"cannot apply {equation!r} to {', '.join(map(str, operands))}"
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    is_written_well = all(re.fullmatch(_TERM, term) for term in (*terms, result))
    require(is_written_well and len(terms) == len(operands), problem)
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    spare = [x.rank - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]

    def spelled(term: str, count: int) -> str:
        return term.replace("...", "".join(chr(ord("①") + at) for at in reversed(range(count))))

    terms, result = list(map(spelled, terms, spare)), spelled(result, max(spare))
    fits = [len(term) for term in terms] == [operand.rank for operand in operands]
    require(fits and len(set(result)) == len(result), problem)
    return terms, result


def _diagonals(b: Builder, x: Value, labels: Sequence[str]) -> tuple[Value, Sequence[str]]:
    """Makes one axis of those that share a label."""
    for first, second in itertools.combinations(range(x.rank), 2):
        if labels[first] == labels[second]:
            extent, others = x.shape[first], [a for a in range(x.rank) if a not in (first, second)]
            require(x.shape[second] == extent, f"the axes named {labels[first]!r} differ in size")
            moved = b.transpose(x, [*others, first, second])
            flat = b.reshape(moved, (*moved.shape[:-2], extent**2))
            diagonal = b.slice(flat, -1, 0, extent**2, extent + 1)
            return _diagonals(b, diagonal, [labels[axis] for axis in (*others, first)])
    return x, labels


class _Labelled:
    """A tensor with a letter for each axis. Axes of size 1 are left out."""

    def __init__(self, b: Builder, value: Value, labels: Sequence[str]) -> None:
        self._b = b
        value, labels = _diagonals(b, value, labels)
        self.sizes = {
            label: n for label, n in zip(labels, value.shape, strict=True) if not is_one(n)
        }
        self._value = b.reshape(value, self.sizes.values())

    def grouped(self, *groups: Sequence[str]) -> Value:
        """With an axis for each group of labels."""
        labels = list(self.sizes)
        order = [labels.index(label) for group in groups for label in group if label in labels]
        shape = (math.prod(self.sizes.get(label, 1) for label in group) for group in groups)
        return self._b.reshape(self._b.transpose(self._value, order), shape)

    def summed(self, keep: str) -> "_Labelled":
        axes = [axis for axis, label in enumerate(self.sizes) if label not in keep]
        return _Labelled(self._b, self._b.reduce("sum", self._value, axes), list(self.sizes))

    def times(self, other: "_Labelled", keep: str) -> "_Labelled":
        lhs = self.summed(keep + "".join(other.sizes))
        rhs = other.summed(keep + "".join(self.sizes))
        shared = [label for label in lhs.sizes if label in rhs.sizes]
        for label in shared:
            require(
                lhs.sizes[label] == rhs.sizes[label], f"the axes named {label!r} differ in size"
            )
        batch, inner = ([label for label in shared if (label in keep) == k] for k in (True, False))
        rows, columns = ([label for label in x.sizes if label not in shared] for x in (lhs, rhs))
        product = self._b.matmul(
            lhs.grouped(batch, rows, inner), rhs.grouped(batch, inner, columns)
        )
        labels, sizes = [*batch, *rows, *columns], lhs.sizes | rhs.sizes
        return _Labelled(self._b, self._b.reshape(product, map(sizes.__getitem__, labels)), labels)

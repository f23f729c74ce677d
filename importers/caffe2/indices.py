"""Indices and lengths from a net's inputs. What is out of range fails the run, as in Caffe2."""

from dataclasses import dataclass

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers.caffe2.blobs import Bounded
from netkiln.importers.caffe2.node import Node
from netkiln.importers.compositions import positions
from netkiln.support import is_integer, require


def integers(b: Builder, node: Node, position: int, rank: int | None = None) -> Bounded:
    """An input as int64."""
    rows, name = node.rows(position, rank), node.operator.inputs[position]
    require(
        is_integer(rows.values.dtype),
        f"{name!r} must hold integers, but is {rows.values}; if it is an input, give its type "
        "with a TensorSpec, or as in --input NAME=8xi64",
    )
    return Bounded(b.cast(rows.values, np.int64), rows.count)


def fixed_integers(b: Builder, node: Node, position: int, rank: int | None = None) -> Value:
    """As `integers`, where the length must not depend on values."""
    node.input(position)
    return integers(b, node, position, rank).values


def is_real(b: Builder, rows: Bounded) -> Value:
    """Which rows are within the count, shaped to broadcast against them."""
    x = rows.values
    return b.constant(True) if rows.count is None else positions(b, x, 0) < rows.count


def checked_indices(
    b: Builder,
    node: Node,
    position: int,
    extent: int,
    rank: int | None = None,
    *,
    wrap: bool = False,
) -> Bounded:
    """Indices below `extent`. With `wrap`, negative ones count from the end."""
    rows, name = integers(b, node, position, rank), node.operator.inputs[position]
    indices = b.select(rows.values < 0, rows.values + extent, rows.values) if wrap else rows.values
    valid = ((indices >= 0) & (indices < extent)) | ~is_real(b, rows)
    message = f"an index in {name!r} is out of range for {extent} rows"
    return Bounded(b.check(indices, valid, message), rows.count)


@dataclass(frozen=True)
class Segments:
    """Consecutive runs of rows."""

    lengths: Value
    stops: Value

    @property
    def starts(self) -> Value:
        return self.stops - self.lengths

    def owners(self, b: Builder, rows: int) -> Value:
        """For each row, its segment; the number of segments for a row beyond them all."""
        ones = b.full(self.stops.shape, 1, np.int64)
        return b.cumsum(b.scatter(b.full((rows,), 0, np.int64), self.stops, ones, "sum"))


def segments_of(b: Builder, node: Node, position: int, rows: Bounded) -> Segments:
    """The lengths in an input, which must cover `rows` exactly."""
    lengths, name = fixed_integers(b, node, position, rank=1), node.operator.inputs[position]
    require(rows.values.rank, "lengths cannot cut a scalar")
    most = rows.values.shape[0]
    covers = b.equal(b.reduce("sum", lengths, [0]), most if rows.count is None else rows.count)
    lengths = checked_lengths(b, lengths, most, name)
    total = f"the {most} rows" if rows.count is None else "the rows"
    lengths = b.check(lengths, covers, f"the lengths in {name!r} do not add up to {total}")
    return Segments(lengths, b.cumsum(lengths))


def checked_lengths(b: Builder, lengths: Value, most: int, name: str) -> Value:
    valid = (lengths >= 0) & (lengths <= most)
    return b.check(lengths, valid, f"a length in {name!r} is out of the range 0 to {most}")

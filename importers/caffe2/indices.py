"""Indices and lengths from a net's inputs. What is out of range fails the run, as in Caffe2."""

from dataclasses import dataclass

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers.caffe2.node import Node
from netkiln.support import is_integer, require


def row_count(x: Value) -> int:
    require(x.rank, f"expected rows, not the scalar {x}")
    return x.shape[0]


def integers(b: Builder, node: Node, position: int, rank: int | None = None) -> Value:
    """An input as int64."""
    x, name = node.input(position, rank), node.operator.inputs[position]
    require(
        is_integer(x.dtype),
        f"{name!r} must hold integers, but is {x}; if it is an input, give its type "
        "with a TensorSpec, as in --input NAME=SHAPExi64, or by an array in --inputs FILE.npz",
    )
    return b.cast(x, np.int64)


def checked_indices(
    b: Builder,
    node: Node,
    position: int,
    extent: int,
    rank: int | None = None,
    *,
    wrap: bool = False,
) -> Value:
    """Indices below `extent`. With `wrap`, negative ones count from the end."""
    indices, name = integers(b, node, position, rank), node.operator.inputs[position]
    indices = b.select(indices < 0, indices + extent, indices) if wrap else indices
    valid = (indices >= 0) & (indices < extent)
    return b.check(indices, valid, f"an index in {name!r} is out of range for {extent} rows")


def checked_lengths(b: Builder, node: Node, position: int, most: int | None = None) -> Value:
    lengths, name = integers(b, node, position, rank=1), node.operator.inputs[position]
    if most is None:
        return b.check(lengths, lengths >= 0, f"a length in {name!r} is negative")
    valid = (lengths >= 0) & (lengths <= most)
    return b.check(lengths, valid, f"a length in {name!r} is out of the range 0 to {most}")


@dataclass(frozen=True)
class Segments:
    """Consecutive runs of rows."""

    lengths: Value
    stops: Value

    @property
    def starts(self) -> Value:
        return self.stops - self.lengths

    def owners(self, b: Builder, rows: int) -> Value:
        """For each row, its segment."""
        ones = b.full(self.stops.shape, 1, np.int64)
        return b.cumsum(b.scatter(b.full((rows,), 0, np.int64), self.stops, ones, "sum"))


def segments_of(b: Builder, node: Node, position: int, rows: int) -> Segments:
    """The lengths in an input, which must add up to `rows`."""
    lengths, name = checked_lengths(b, node, position, rows), node.operator.inputs[position]
    covers = b.equal(b.reduce("sum", lengths, [0]), rows)
    lengths = b.check(lengths, covers, f"the lengths in {name!r} do not add up to the {rows} rows")
    return Segments(lengths, b.cumsum(lengths))

"""The operations within an operation."""

from collections.abc import Iterator

from netkiln.dialect.bindings import ir


def children(operation: ir.OpView) -> Iterator[ir.OpView]:
    return (child for region in operation.regions for block in region for child in block)


def nested(operation: ir.OpView, *, skipping: str = "") -> Iterator[ir.OpView]:
    for child in children(operation):
        if child.operation.name != skipping:
            yield child
            yield from nested(child, skipping=skipping)

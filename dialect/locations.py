"""An op's location names the node of the model that it came from."""

from netkiln.dialect.bindings import ir


def node_location(name: str, operator: str) -> ir.Location:
    return ir.Location.name(name, ir.Location.name(operator))


def source_name(operation: ir.OpView) -> str:
    location = operation.location
    return str(location.name_str) if isinstance(location, ir.NameLoc) else ""


def source_node(operation: ir.OpView) -> str:
    """The model's node that an op came from, or the op's place in a `.mlir` file."""
    return _place(operation.location) or "an unnamed node"


def place_prefix(location: ir.Location) -> str:
    return f"{place}: " if (place := _place(location)) else ""


def _place(location: ir.Location) -> str:
    if isinstance(location, ir.NameLoc):
        child = location.child_loc
        operator = f" ({child.name_str})" if isinstance(child, ir.NameLoc) else ""
        return f"node {location.name_str!r}{operator}"
    return f"line {location.start_line}" if isinstance(location, ir.FileLineColLoc) else ""

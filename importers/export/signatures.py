"""The operators' parameters. An archive names its arguments, and leaves out those at a default.

`tools/record_signatures.py` writes the table.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Any

from netkiln.importers.arguments import by_name
from netkiln.importers.export.graph import Node


@cache
def signatures() -> dict[str, list[Any]]:
    """By overload. A parameter is a name, or a pair of a name and a default."""
    return dict(json.loads((files(__package__) / "signatures.json").read_bytes()))


def in_schema_order(node: Node) -> list[Any]:
    parameters = [[p] if isinstance(p, str) else p for p in signatures()[node.target]]
    given = by_name({name: not default for name, *default in parameters}, [], dict(node.arguments))
    return [given[name] if name in given else default[0] for name, *default in parameters]

"""Advice on where to cut a model that cannot be imported whole."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from netkiln.importers.walk import SourceNode

_MOST_NAMED = 8


def advise_cut(nodes: Iterable[SourceNode], excluded: Container[str] = ()) -> str:
    """Names the last tensors that the supported nodes compute. Empty, if there are none.

    `nodes` are those outside any branch or loop, in order.
    """
    computed: dict[str, list[str]] = {}  # the tensors that each name stands for
    lost, frontier, nearest = set[str](), dict[str, None](), dict[str, None]()
    for node in nodes:
        read = [tensor for name in node.inputs for tensor in computed.get(name, ())]
        is_lacking = any(inner.unsupported for inner in node.with_nested())
        if is_lacking or not lost.isdisjoint(node.inputs):
            frontier |= dict.fromkeys(read)
            nearest |= dict.fromkeys(read * is_lacking)
            lost.update(node.outputs)
            computed |= {name: [] for name in node.outputs}
            continue
        lost.difference_update(node.outputs)
        for name in node.outputs:
            is_result = node.role == "computing" and name not in excluded
            computed[name] = read if node.role == "packing" else [name] * is_result
    names = [n for n in (frontier if len(frontier) <= _MOST_NAMED else nearest) if n not in lost]
    cut = f"outputs={names[:_MOST_NAMED]} (--output NAME)"
    return f"To compile what comes before, cut the model with {cut}." if names else ""

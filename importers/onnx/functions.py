"""A model's own functions."""

import functools
from collections.abc import Iterable, Iterator

import onnx
import onnx.inliner

from netkiln._errors import NetkilnError, advising, require
from netkiln._limits import MOST_NESTING, MOST_NODES, check_limit
from netkiln.importers.onnx.graphs import subgraphs


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """`onnx` forgets attributes' defaults, so they are filled in, one level of calls at a time."""
    check_limit(_inlined_size(model), MOST_NODES, "nodes")
    pending = {(function.domain, function.name) for function in model.functions}
    while pending:
        bodies = [f for f in model.functions if (f.domain, f.name) in pending]
        outermost = pending - {(n.domain, n.op_type) for f in bodies for n in _all_nodes(f.node)}
        require(outermost, "its functions call themselves")
        defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in bodies}
        for node in _all_nodes(model.graph.node):
            given = {attribute.name for attribute in node.attribute}
            offered = defaults.get((node.domain, node.op_type, node.overload), ())
            node.attribute.extend(default for default in offered if default.name not in given)
        try:
            model = onnx.inliner.inline_selected_functions(model, sorted(outermost))
        except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
            raise NetkilnError(f"cannot inline its functions: {error}") from error
        pending -= outermost
    return model


def _inlined_size(model: onnx.ModelProto) -> int:
    bodies = {(f.domain, f.name): f.node for f in model.functions}

    @functools.cache
    def size_of(domain: str, operator: str, depth: int) -> int:
        if (domain, operator) not in bodies:
            return 1
        with advising("Do they call themselves?"):
            check_limit(depth, MOST_NESTING, "levels of functions")
        nodes = _all_nodes(bodies[domain, operator])
        return sum(size_of(node.domain, node.op_type, depth + 1) for node in nodes)

    return sum(size_of(node.domain, node.op_type, 1) for node in _all_nodes(model.graph.node))


def _all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _all_nodes(graph.node)

"""A model's own functions."""

import functools
from collections.abc import Iterable, Iterator

import onnx
import onnx.inliner

from netkiln.importers.onnx.graphs import subgraphs
from netkiln.importers.onnx.schemas import STANDARD_DOMAINS, operator_of, opset_of, schema_of
from netkiln.support import NetkilnError, require
from netkiln.support.errors import advising
from netkiln.support.limits import MOST_NESTING, MOST_NODES, check_limit


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """`onnx` forgets attributes' defaults, so they are filled in, one level of calls at a time."""
    check_limit(_inlined_size(model), MOST_NODES, "nodes")
    _align_opsets(model)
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


def _align_opsets(model: onnx.ModelProto) -> None:
    """A function may import another opset, as long as its operators are the same in both."""
    own = opset_of(model)
    for function in model.functions:
        theirs = opset_of(function, own)
        for operator in map(operator_of, _all_nodes(function.node)):
            schemas = (schema_of(operator, opset) for opset in (own or theirs, theirs))
            require(
                len({schema and schema.since_version for schema in schemas}) == 1,
                f"the function {function.name!r} has the {operator} of opset {theirs}, which "
                f"is not that of the model's opset {own}",
            )
    for holder in (model, *model.functions) if own else ():
        for entry in holder.opset_import:
            entry.version = own if entry.domain in STANDARD_DOMAINS else entry.version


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

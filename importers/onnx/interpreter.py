"""Runs a graph's nodes over symbolic values."""

from collections import ChainMap
from collections.abc import Hashable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import onnx

from netkiln.dialect import Value
from netkiln.importers.onnx import schemas
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.data import Datum, Nibbles, Subgraph
from netkiln.importers.onnx.graphs import names, needed_nodes, reads, stored_tensors, subgraphs
from netkiln.importers.onnx.registry import HANDLERS
from netkiln.importers.onnx.tensors import NIBBLES, read_nibbles, read_tensor
from netkiln.importers.walk import Role, SourceNode, Use, Walk
from netkiln.support import NetkilnError, concerning, require

Scope: TypeAlias = MutableMapping[str, Datum]


@dataclass(frozen=True)
class Interpreter:
    b: OnnxBuilder
    walk: Walk
    opset: int
    model: Path
    _sources: dict[Hashable, SourceNode] = field(default_factory=dict)

    def run(self, graph: onnx.GraphProto, results: Sequence[str], scope: Scope) -> None:
        """Adds to the scope what the results need. It holds the inputs already."""
        nodes = needed_nodes(graph, results)
        wanted = {*results, *(name for node in nodes for name in reads(node))}
        wanted.difference_update(filter(scope.__contains__, names(graph.input)))
        for name, tensor in stored_tensors(graph).items():
            if name in wanted:
                source = SourceNode(
                    name, "initializer", f"tensor {name!r}", [], [name], role="stored"
                )
                scope.update(self.walk.visit(source, partial(self._stored, name, tensor)))
        for node in nodes:
            source = self._described(node)
            with concerning(source.place):
                scope.update(self.walk.visit(source, partial(self._emit, node, scope)))

    def _stored(self, name: str, tensor: onnx.TensorProto) -> dict[str, Datum]:
        if isinstance(tensor, onnx.TensorProto) and tensor.data_type in NIBBLES:
            return {name: Nibbles(self.b.constant(read_nibbles(tensor, self.model)))}
        return {name: self.b.constant(read_tensor(tensor, self.model))}

    def _described(self, node: onnx.NodeProto) -> SourceNode:
        """The same object each time, since a loop's body may be emitted more than once."""
        key = node.name, node.op_type, node.domain, tuple(reads(node)), tuple(node.output)
        if key not in self._sources:
            self._sources[key] = self._describe(node)
        return self._sources[key]

    def _describe(self, node: onnx.NodeProto) -> SourceNode:
        operator, outputs = schemas.operator_of(node), list(filter(None, node.output))
        name = node.name or next(iter(outputs), "")
        place = f"node {name!r} ({operator})"
        lacking = [Use(missing, place) for missing in self._lacking(operator)]
        role: Role = "stored" if operator == "Constant" else "computing"
        nested = [self._described(inner) for graph in subgraphs(node) for inner in graph.node]
        return SourceNode(
            name, operator, place, list(reads(node)), outputs, lacking, role, nested=nested
        )

    def _lacking(self, operator: str) -> Iterator[str]:
        schema = schemas.schema_of(operator, self.opset)
        is_handled = operator in HANDLERS
        if schema is None:
            if not (is_handled and "." in operator):
                yield f"{operator} in opset {self.opset}" if is_handled else operator
        elif not (is_handled and schemas.is_handled_version(schema)) and not schemas.has_body(
            schema
        ):
            yield f"{operator} version {schema.since_version}" if is_handled else operator

    def _emit(self, node: onnx.NodeProto, scope: Scope) -> dict[str, Datum]:
        inputs = [_look_up(scope, name) if name else None for name in node.input]
        operator = schemas.operator_of(node)
        for missing in self._lacking(operator):
            raise NetkilnError(f"its definition needs {missing}, which is not supported")
        if schema := schemas.schema_of(operator, self.opset):
            schemas.check_node(node, schema)
        if schema and not (operator in HANDLERS and schemas.is_handled_version(schema)):
            tensors = [x for x in inputs if isinstance(x, Value | None)]
            require(len(tensors) == len(inputs), "it takes only tensors")
            results = self._call(schemas.function_body(node, schema, self.opset, tensors), inputs)
        else:
            b, defaults = self.b, schemas.default_attributes(schema) if schema else ()
            b.operator, b.opset, b.result_count = node.op_type, self.opset, len(node.output)
            attributes = (
                {each.name: self._attribute(each, scope) for each in listed}
                for listed in (node.attribute, defaults)
            )
            results = HANDLERS[operator].call(b, inputs, *attributes)
        require(
            not any(node.output[len(results) :]), f"only {len(results)} result(s) are supported"
        )
        return {name: value for name, value in zip(node.output, results, strict=False) if name}

    def _call(self, body: onnx.FunctionProto, inputs: Sequence[Datum | None]) -> Sequence[Datum]:
        """The body's ops all belong to the calling node."""
        scope = {name: x for name, x in zip(body.input, inputs, strict=False) if x is not None}
        inner = replace(self, opset=schemas.opset_of(body, self.opset))
        absent = {*body.input} - {*scope}
        for node in body.node:
            node.input[:] = ["" if name in absent else name for name in node.input]
            scope |= inner._emit(node, scope)
        return [scope.get(name, scope[body.output[0]]) for name in body.output]

    def _attribute(self, attribute: onnx.AttributeProto, scope: Scope) -> object:
        if attribute.HasField("g"):
            return Subgraph(partial(self._subgraph, attribute.g, scope), attribute.g.ByteSize())
        return schemas.attribute_value(attribute, self.model)

    def _subgraph(
        self, graph: onnx.GraphProto, outer: Scope, inputs: Sequence[Datum]
    ) -> list[Datum]:
        own, outputs = names(graph.input), names(graph.output)
        require(len(own) == len(inputs), f"its graph must take {len(inputs)} input(s)")
        require(outputs, "its graph gives nothing")
        self.walk.define(given := dict(zip(own, inputs, strict=True)))
        self.run(graph, outputs, scope := ChainMap(given, outer))
        self.walk.read(outputs)
        return [_look_up(scope, name) for name in outputs]


def _look_up(scope: Mapping[str, Datum], name: str) -> Datum:
    require(name in scope, f"nothing defines {name!r}")
    return scope[name]

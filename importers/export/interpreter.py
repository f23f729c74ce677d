"""Runs a graph over symbolic tensors."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from netkiln.importers.aten.complex_tensors import ComplexTensor
from netkiln.importers.aten.promotion import Number, converted, result_type
from netkiln.importers.aten.registry import leaves
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.export.builder import ExportBuilder
from netkiln.importers.export.graph import Graph, Name, Node, TensorType, names_in
from netkiln.importers.export.parser import dtype_of
from netkiln.importers.export.regions import Regions, datum_of
from netkiln.importers.export.registry import HANDLERS, call, kind_of
from netkiln.importers.export.signatures import in_schema_order, signatures
from netkiln.importers.unavailable import Unavailable
from netkiln.importers.walk import SourceNode, Use
from netkiln.support import NetkilnError, concerning, is_float, possibly, require
from netkiln.support.sizes import Expression

_HIGHER_ORDER = "higher_order."
_CONTROL_FLOW = "cond", "while_loop", "scan", "map_impl"
_WRAPPERS = "wrap_with_set_grad_enabled", "wrap_with_autocast"


def _is_supported(target: str) -> bool:
    if target.startswith(_HIGHER_ORDER):
        return target.removeprefix(_HIGHER_ORDER) in (*_CONTROL_FLOW, *_WRAPPERS)
    return target in signatures() or (target.count(".") == 1 and kind_of(target) in HANDLERS)


class Interpreter:
    def __init__(self, b: ExportBuilder) -> None:
        self._b, self._regions = b, Regions(b, self._subgraph)
        self._scope: dict[str, Any] = {}
        self._is_autocast = False
        self.described = cache(self._describe)

    def define(self, graph: Graph, data: dict[str, Any]) -> None:
        self._scope |= data
        for name, datum in data.items():
            if isinstance(datum, Tensor) and name in graph.types:
                self._b.layouts.note(datum, graph.types[name])

    def resolved(self, argument: Any) -> Any:
        if isinstance(argument, Name):
            require(argument.text in self._scope, f"nothing defines {argument.text!r}")
            return self._scope[argument.text]
        return list(map(self.resolved, argument)) if isinstance(argument, list) else argument

    def run(self, graph: Graph, node: Node) -> None:
        emit = partial(self._emit, graph, node)
        self.define(graph, dict(self._b.walk.visit(self.described(node), emit)))

    def _describe(self, node: Node) -> SourceNode:
        unsupported = [] if _is_supported(node.target) else [Use(node.target, str(node))]
        nested = [self.described(x) for graph in node.subgraphs for x in graph.nodes]
        return SourceNode(
            node.name, node.target, str(node), node.reads, node.defines, unsupported, nested=nested
        )

    def _emit(self, graph: Graph, node: Node) -> dict[str, Any]:
        with concerning(node):
            outputs, results = list(leaves(node.outputs)), list(leaves([self._call(graph, node)]))
            if not node.defines:
                return {}
            require(len(results) == len(outputs), f"it gives {len(results)} result(s)")
            data = {
                name.text: self._as_recorded(datum_of(self._b, x, name, graph), name, graph)
                for name, x in zip(outputs, results, strict=True)
                if isinstance(name, Name)
            }
            if isinstance(first := data[node.defines[0]], Unavailable):  # nothing may read the rest
                raise NetkilnError(first.reason)
            return data

    def _call(self, graph: Graph, node: Node) -> Any:
        if node.target in signatures():
            arguments = self.resolved(in_schema_order(node))
            if self._is_autocast and not node.is_in_place and node.defines:
                arguments = self._autocast(arguments, graph.types.get(node.defines[0]))
            return call(self._b, kind_of(node.target), arguments)
        arguments = self.resolved([argument for _, argument in node.arguments])
        match node.target.removeprefix(_HIGHER_ORDER), arguments:
            case "wrap_with_set_grad_enabled", [_, Graph() as body, *operands]:
                return self._subgraph(body, operands)
            case "wrap_with_autocast", [_, _, is_enabled, _, Graph() as body, *operands]:
                outer, self._is_autocast = self._is_autocast, is_enabled is True
                try:
                    return self._subgraph(body, operands)
                finally:
                    self._is_autocast = outer
            case operator, _ if node.target.startswith(_HIGHER_ORDER):
                return self._regions.emit(operator, arguments)
        return call(self._b, kind_of(node.target), arguments)

    def _subgraph(self, graph: Graph, operands: Sequence[Any]) -> list[Any]:
        require(len(operands) == len(graph.inputs), f"its graph takes {len(graph.inputs)} values")
        pairs = zip(graph.inputs, operands, strict=True)
        self.define(graph, data := {name.text: x for name, x in pairs if isinstance(name, Name)})
        self._b.walk.define(data)
        for node in graph.needed_for(names_in(graph.outputs)):
            self.run(graph, node)
        self._b.walk.read(names_in(graph.outputs))
        return list(leaves(self.resolved(graph.outputs)))

    def _autocast(self, arguments: list[Any], result: TensorType | None) -> list[Any]:
        """Its casts are no nodes. They show in a result of another type than promotion gives."""
        tensors = [x for x in leaves(arguments) if isinstance(x, Tensor)]
        floats = [x for x in tensors if is_float(x.spec.dtype)]
        if not (floats and result and result.element in ("float16", "bfloat16", "float32")):
            return arguments
        if result_type(*(x.value for x in floats)) == (dtype := dtype_of(result.element)):
            return arguments

        def cast(x: Any) -> Any:
            if isinstance(x, list):
                return list(map(cast, x))
            is_affected = isinstance(x, Tensor) and x in floats
            return Tensor(self._b.cast(x.value, dtype)) if is_affected else x

        return list(map(cast, arguments))

    def _as_recorded(self, datum: Any, name: Name, graph: Graph) -> Any:
        """The file has PyTorch's own inference, which checks ours at no cost."""
        if (type := graph.types.get(name.text)) is None or isinstance(datum, ComplexTensor):
            return datum
        if isinstance(datum, int | float | Expression | Number):
            return Tensor(converted(self._b, datum, dtype_of(type.element)))
        if isinstance(datum, Tensor):
            sizes = zip(datum.shape, type.sizes, strict=False)
            fits = all(possibly(own == n) for own, n in sizes if isinstance(n, int))
            dtype = dtype_of(type.element)
            if not (fits and (datum.rank, datum.spec.dtype) == (len(type.sizes), dtype)):
                shape = [n if isinstance(n, int) else "?" for n in type.sizes]
                return Unavailable(f"it gives {datum}, but gave {dtype} {shape} in PyTorch")
        return datum

"""Which nodes a graph's results need, and in what order."""

import graphlib
import heapq
from collections.abc import Iterable, Iterator

import onnx

from netkiln.support import NetkilnError, require


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def stored_tensors(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    return {tensor.name: tensor for tensor in graph.initializer} | sparse


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from outside."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = {*stored_tensors(graph), *(value.name for value in graph.input)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in reads(inner)), *names(graph.output)]
        yield from (name for name in used if name not in own)


def names(values: Iterable[onnx.ValueInfoProto]) -> list[str]:
    return [value.name for value in values]


def needed_nodes(graph: onnx.GraphProto, results: Iterable[str]) -> list[onnx.NodeProto]:
    """In the file's order, as far as that puts each node after its inputs."""
    writers: dict[str, int] = {}
    for at, node in enumerate(graph.node):
        for name in filter(None, node.output):
            require(writers.setdefault(name, at) == at, f"two nodes write {name!r}")
    sources: dict[int, list[int]] = {}
    pending = [writers[name] for name in results if name in writers]
    while pending:
        if (at := pending.pop()) not in sources:
            sources[at] = [writers[name] for name in reads(graph.node[at]) if name in writers]
            pending += sources[at]
    sorter, ready, order = graphlib.TopologicalSorter(sources), list[int](), []
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise NetkilnError(f"{graph.node[error.args[1][0]].output} depends on itself") from error
    while sorter.is_active():
        for at in sorter.get_ready():
            heapq.heappush(ready, at)
        sorter.done(at := heapq.heappop(ready))
        order.append(graph.node[at])
    return order

"""Parameters, buffers and embeddings."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.flexflow.graph import MOVES, Graph
from netkiln.importers.flexflow.node import Node, as_integers
from netkiln.importers.flexflow.registry import handles
from netkiln.importers.flexflow.weights import SeededWeights
from netkiln.support import TensorSpec

_RENORM_EPSILON = 1e-7


def holds_indices(graph: Graph, name: str) -> bool:
    return any(line.op == "EMBEDDING" for line in graph.readers_beyond(name, MOVES | {"CONCAT"}))


@handles("ATTRIBUTE", "INIT_PARAM", inputs=0, settings=("weight", "shape"))
def stored_tensor(b: Builder, node: Node) -> Value:
    line = node.line
    shape = node.sizes() if line.op == "INIT_PARAM" else None

    def spec_to_draw() -> TensorSpec:
        dtype = np.int64 if holds_indices(node.graph, line.name) else np.float32
        broadcasts = all(r.op in ("ADD", "MULTIPLY") for r in node.graph.readers(line.name))
        if shape is None and not broadcasts:
            why = "a seeded tensor needs a shape, which the text lacks"
            node.demand("shape", why, "SIZE,SIZE,...")
        default = (1,) if shape is None else shape
        return TensorSpec(as_integers(node.assume("shape", default, in_doubt=not shape)), dtype)

    if line.name.startswith("_tensor_constant") and not isinstance(node.weights, SeededWeights):
        why = "a tensor made inside forward() is in no state_dict, so save it there with a key"
        node.demand("weight", why, "KEY")
    return b.constant(node.weights.tensor(line, spec_to_draw, shape))


@handles("EMBEDDING", settings=("weight", "max_norm"))
def embedding(b: Builder, node: Node) -> Value:
    rows, width = node.integers(2)
    table = b.constant(node.module([{"weight": (rows, width)}])["weight"])
    if (limit := node.assume("max_norm", None)) is not None:
        norms = c.l2_norm(b, table, [1])
        table = b.select(norms > limit, table * (limit / (norms + _RENORM_EPSILON)), table)
    return b.gather(table, c.checked_indices(b, node.tensor(), rows, wrap=False))

"""Runs a net's operators over a workspace of symbolic values."""

from collections.abc import MutableMapping
from functools import partial

from netkiln.dialect import Builder
from netkiln.importers.caffe2.blobs import Blob
from netkiln.importers.caffe2.net import Net, Operator
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import HANDLERS
from netkiln.importers.unavailable import Unavailable
from netkiln.importers.walk import Role, SourceNode, Use, Walk
from netkiln.support import concerning, require


def check_supported(net: Net, walk: Walk) -> None:
    walk.check_supported(_described(op, "computing") for op in net.operators)


def run_net(
    b: Builder, walk: Walk, net: Net, workspace: MutableMapping[str, Blob], role: Role = "computing"
) -> None:
    for op in net.operators:
        with concerning(op):
            emit = partial(_run_operator, b, op, walk, workspace)
            workspace.update(walk.visit(_described(op, role), emit))


def _described(op: Operator, role: Role) -> SourceNode:
    lacking = [] if op.type in HANDLERS else [Use(op.type, str(op))]
    nested = [_described(inner, role) for net in op.branches.values() for inner in net.operators]
    outputs = [*op.outputs, *sorted(op.may_write.difference(op.outputs))]
    return SourceNode(op.name, op.type, str(op), op.reads, outputs, lacking, role, nested=nested)


def _run_operator(
    b: Builder, op: Operator, walk: Walk, workspace: MutableMapping[str, Blob]
) -> dict[str, Blob]:
    node = Node(op, walk, workspace)
    require(
        not node.engine or op.type.startswith("Int8"),
        f"with the engine {node.engine} it picks scales as it runs; calibrate the net first",
    )
    returned = HANDLERS[op.type].emit(b, node)
    if isinstance(returned, dict):
        return returned
    results = [returned] if isinstance(returned, Blob) else returned
    missing = Unavailable(f"{op} does not compute it at inference")
    return dict.fromkeys(op.outputs, missing) | dict(zip(op.outputs, results, strict=False))

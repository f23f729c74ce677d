"""Runs a net's operators over a workspace of symbolic values."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from functools import partial

from netkiln.dialect import Builder
from netkiln.importers.caffe2.blobs import Blob
from netkiln.importers.caffe2.net import Net, Operator
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import HANDLERS
from netkiln.importers.unavailable import Unavailable
from netkiln.importers.walk import Role, SourceNode, Use, Walk
from netkiln.support import concerning, require


def check_supported(net: Net, walk: Walk, whole: Net | None = None) -> None:
    """A cut gives a blob's last value in the `whole` net, so no earlier one can be advised."""
    writers = {name: op.position for op in (whole or net).operators for name in op.may_write}

    def role(op: Operator) -> Role:
        is_last = all(writers[name] == op.position for name in op.may_write)
        return "computing" if is_last and op.reads else "packing"

    walk.check_supported(_described(op, role(op)) for op in net.operators)


def run_net(
    b: Builder, walk: Walk, net: Net, workspace: MutableMapping[str, Blob], role: Role = "computing"
) -> None:
    for op in net.operators:
        with concerning(op):
            emit = partial(_run_operator, b, op, walk, workspace)
            workspace.update(walk.visit(_described(op, role), emit))


def run_nested(b: Builder, node: Node, argument: str, seen: Mapping[str, Blob]) -> dict[str, Blob]:
    """What the net in an argument writes. The blobs that it sees stay as they are."""
    net, written = node.operator.nets[argument], dict[str, Blob]()
    run_net(b, node.walk, net, ChainMap(written, dict(seen)))
    node.walk.read(net.written())
    return written


def _described(op: Operator, role: Role) -> SourceNode:
    lacking = [] if op.type in HANDLERS else [Use(op.type, str(op))]
    nested = [_described(inner, role) for net in op.nets.values() for inner in net.operators]
    outputs = op.results if op.nets else op.outputs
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

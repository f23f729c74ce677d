"""Runs a net's operators over a workspace of symbolic values."""

from collections import Counter
from collections.abc import MutableMapping

from netkiln._errors import NetkilnError, concerning, require
from netkiln._mlir import ir
from netkiln.dialect import Builder, Value
from netkiln.importers.caffe2.blobs import Blob, Unavailable
from netkiln.importers.caffe2.net import Net, Operator
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import HANDLERS


def check_supported(net: Net) -> None:
    """Names every unsupported operator at once."""
    unsupported = [op for op in net.walk() if op.type not in HANDLERS]
    if not unsupported:
        return
    counts = Counter(op.type for op in unsupported)
    firsts = {op.type: op for op in reversed(unsupported)}
    lines = "".join(f"\n  {name} x{n}, first {firsts[name]}" for name, n in counts.items())
    raise NetkilnError(
        f"these operators are not supported:{lines}\n{suggest_cut(net, unsupported[0])}"
    )


def suggest_cut(net: Net, op: Operator) -> str:
    computed = net.written()
    blobs = [name for name in op.inputs if name in computed] or "[...]"
    return f"To compile what comes before, cut the net with outputs={blobs} (--output NAME)."


def run_net(
    b: Builder, net: Net, workspace: MutableMapping[str, Blob], guard: Value | None = None
) -> None:
    for op in net.operators:
        with concerning(op), ir.Location.name(op.name):
            workspace.update(_run_operator(b, Node(op, workspace, guard)))


def _run_operator(b: Builder, node: Node) -> dict[str, Blob]:
    op = node.operator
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

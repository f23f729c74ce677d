"""Runs a net's operators over a workspace of symbolic values."""

from collections import Counter

from netkiln._errors import NetkilnError, concerning
from netkiln._mlir import ir
from netkiln.dialect import Builder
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
        f"these operators are not supported:{lines}\nTo compile what comes before them, cut the "
        f"net with outputs=[...] (--output); the first one reads {unsupported[0].inputs}."
    )


def run_net(b: Builder, net: Net, workspace: dict[str, Blob]) -> None:
    for op in net.operators:
        with concerning(op), ir.Location.name(op.name):
            workspace.update(_run_operator(b, op, workspace))


def _run_operator(b: Builder, op: Operator, workspace: dict[str, Blob]) -> dict[str, Blob]:
    returned = HANDLERS[op.type].emit(b, Node(op, workspace))
    results = [returned] if isinstance(returned, Blob) else returned
    missing = Unavailable(f"{op} does not compute it at inference")
    return dict.fromkeys(op.outputs, missing) | dict(zip(op.outputs, results, strict=False))

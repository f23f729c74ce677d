"""Operators that pass their input on, and control flow."""

from collections import ChainMap
from dataclasses import replace

from netkiln.dialect import Builder, Value
from netkiln.importers.caffe2.blobs import Blob, Int8
from netkiln.importers.caffe2.interpreter import run_net
from netkiln.importers.caffe2.net import Net
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles
from netkiln.importers.guards import GuardedBuilder
from netkiln.importers.unavailable import Unavailable
from netkiln.support import require


@handles(
    "Alias", "Copy", "EnsureCPUOutput", "EnsureDense", "Identity", "ScaleGradient", "StopGradient"
)
@handles("CopyCPUToGPU", "CopyGPUToCPU", "CopyCPUToMKL", "CopyMKLToCPU")
def identity(b: Builder, node: Node) -> Blob:
    return node.blob(0)


@handles("Dropout", side_outputs=True)
def dropout(b: Builder, node: Node) -> Blob:
    inactive = node.flag("is_test", default=True) or node.float("ratio", 0.5) == 0
    require(inactive, "it is in training mode, which is random; export the net with is_test=1")
    return node.blob(0)


@handles("If")
def if_(b: GuardedBuilder, node: Node) -> dict[str, Blob]:
    """Unless the condition is known, both branches are computed and one's results selected."""
    condition = b.reshape(node.input(0), [])
    require(condition.dtype == bool, f"the condition must be a boolean, not {condition}")
    require("then_net" in node.operator.branches, "the argument 'then_net' is missing")

    def written_by(branch: str) -> dict[str, Blob]:
        written: dict[str, Blob] = {}
        net = node.operator.branches.get(branch, Net())
        run_net(b, node.walk, net, ChainMap(written, node.workspace))
        node.walk.read(net.written())
        return written

    if condition.constant is not None:
        return written_by("then_net" if condition.constant else "else_net")
    with b.where(condition):
        then = written_by("then_net")
    with b.where(~condition):
        otherwise = written_by("else_net")
    before = node.workspace
    return {
        name: _merged(b, condition, *(arm.get(name, before.get(name)) for arm in (then, otherwise)))
        for name in then | otherwise
    }


def _merged(b: Builder, condition: Value, then: Blob | None, otherwise: Blob | None) -> Blob:
    if isinstance(then, Value) and isinstance(otherwise, Value) and then.spec == otherwise.spec:
        return b.select(condition, then, otherwise)
    if isinstance(then, Int8) and isinstance(otherwise, Int8):
        forms = {(x.codes.spec, x.scale, x.zero_point) for x in (then, otherwise)}
        if len(forms) == 1:
            return replace(then, codes=b.select(condition, then.codes, otherwise.codes))
    return Unavailable("the branches of an If do not give it one shape and type")

"""Operators that pass their input on, and control flow."""

from collections import ChainMap
from dataclasses import replace

from netkiln.dialect import Builder, Value
from netkiln.importers.branching import BranchingBuilder
from netkiln.importers.caffe2.blobs import Blob, Int8
from netkiln.importers.caffe2.interpreter import run_net
from netkiln.importers.caffe2.net import Net
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles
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
def if_(b: BranchingBuilder, node: Node) -> dict[str, Blob]:
    require("then_net" in node.operator.branches, "the argument 'then_net' is missing")

    def arm(holds: bool) -> dict[str, Blob]:
        written: dict[str, Blob] = {}
        net = node.operator.branches.get("then_net" if holds else "else_net", Net())
        run_net(b, node.walk, net, ChainMap(written, node.workspace))
        node.walk.read(net.written())
        return written

    def merge(condition: Value, *arms: dict[str, Blob]) -> dict[str, Blob]:
        then, otherwise = (ChainMap(written, node.workspace) for written in arms)
        return {n: _merged(b, condition, then.get(n), otherwise.get(n)) for n in arms[0] | arms[1]}

    return b.branch(node.input(0), arm, merge)


def _merged(b: Builder, condition: Value, then: Blob | None, otherwise: Blob | None) -> Blob:
    if isinstance(then, Value) and isinstance(otherwise, Value) and then.spec == otherwise.spec:
        return b.select(condition, then, otherwise)
    if isinstance(then, Int8) and isinstance(otherwise, Int8):
        forms = {(x.codes.spec, x.scale, x.zero_point) for x in (then, otherwise)}
        if len(forms) == 1:
            return replace(then, codes=b.select(condition, then.codes, otherwise.codes))
    return Unavailable("the branches of an If do not give it one shape and type")

"""Operators that pass their input on."""

from netkiln._errors import require
from netkiln.dialect import Builder
from netkiln.importers.caffe2.blobs import Blob
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles


@handles("Alias", "Copy", "EnsureCPUOutput", "EnsureDense", "StopGradient")
def identity(b: Builder, node: Node) -> Blob:
    return node.blob(0)


@handles("Dropout", side_outputs=True)
def dropout(b: Builder, node: Node) -> Blob:
    inactive = node.flag("is_test", default=True) or node.float("ratio", 0.5) == 0
    require(inactive, "it is in training mode, which is random; export the net with is_test=1")
    return node.blob(0)

"""Operators that pass their input on, and control flow."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace

from netkiln.dialect import Builder, Value
from netkiln.importers.branching import Branches, known_truth
from netkiln.importers.caffe2.blobs import Blob, Int8, tensor_of
from netkiln.importers.caffe2.interpreter import run_nested
from netkiln.importers.caffe2.net import Do
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles
from netkiln.importers.looping import Step, loop
from netkiln.importers.unavailable import Unavailable
from netkiln.support import require


@handles(
    "Alias", "Copy", "EnsureCPUOutput", "EnsureDense", "Identity", "ScaleGradient", "StopGradient"
)
@handles("AliasWithName", "CopyFromCPUInput")
@handles("CopyCPUToGPU", "CopyGPUToCPU", "CopyCPUToMKL", "CopyMKLToCPU")
def identity(b: Builder, node: Node) -> Blob:
    return node.blob(0)


@handles("Dropout", side_outputs=True)
def dropout(b: Builder, node: Node) -> Blob:
    inactive = node.flag("is_test", default=True) or node.float("ratio", 0.5) == 0
    require(inactive, "it is in training mode, which is random; export the net with is_test=1")
    return node.blob(0)


def _holding(blob: Blob, tensor: Value) -> Blob:
    return replace(blob, codes=tensor) if isinstance(blob, Int8) else tensor


def _are_alike(one: Blob | None, other: Blob | None) -> bool:
    """Whether they differ in nothing but their contents and their sizes."""
    match one, other:
        case Int8() as x, Int8() as y:
            same_scale = (x.scale, x.zero_point) == (y.scale, y.zero_point)
            return same_scale and _are_alike(x.codes, y.codes)
        case Value() as lhs, Value() as rhs:
            return (lhs.dtype, lhs.rank) == (rhs.dtype, rhs.rank)
    return False


@handles("If")
def if_(b: Builder, node: Node) -> dict[str, Blob]:
    require(node.has("then_net"), "the argument 'then_net' is missing")
    condition, nets = node.input(0), {True: "then_net", False: "else_net"}
    if (known := known_truth(b, condition)) is not None:
        return run_nested(b, node, nets[known], node.workspace)
    branches, arms = Branches(b, condition), []
    for holds, net in nets.items():
        with branches.arm(holds):
            arms.append(ChainMap(run_nested(b, node, net, node.workspace), node.workspace))
    (then, otherwise), wanted = arms, node.operator.results
    names = [name for name in wanted if _are_alike(then.get(name), otherwise.get(name))]
    joined = branches.join(*([tensor_of(arm[name], name) for name in names] for arm in arms))
    lost = Unavailable(f"the branches of {node.operator} do not give it one type, rank and scale")
    results = {name: _holding(then[name], x) for name, x in zip(names, joined, strict=True)}
    return dict.fromkeys(wanted, lost) | results


@handles("While")
def while_(b: Builder, node: Node) -> dict[str, Blob]:
    require(node.has("loop_net"), "the argument 'loop_net' is missing")
    require(node.input_count, "it needs a condition")

    def tested(blobs: Mapping[str, Blob]) -> tuple[dict[str, Blob], Value]:
        blobs = {**blobs, **run_nested(b, node, "cond_net", blobs)}
        return blobs, Node(node.operator, node.walk, blobs).input(0)

    (first, starts), wanted = tested(node.workspace), node.operator.results
    names = [name for name in wanted if isinstance(first.get(name), Value | Int8)]

    def named(tensors: list[Value]) -> dict[str, Blob]:
        return {name: _holding(first[name], x) for name, x in zip(names, tensors, strict=True)}

    def step(_: Value, carried: list[Value]) -> Step:
        before = first | named(carried)
        after, goes_on = tested(before | run_nested(b, node, "loop_net", before))
        for name in names:
            are_alike = _are_alike(first[name], after[name])
            require(are_alike, f"a step changes the type, the rank or the scale of {name!r}")
        return Step([tensor_of(after[name], name) for name in names], goes_on=goes_on)

    last, _ = loop(b, step, [tensor_of(first[name], name) for name in names], condition=starts)
    lost = Unavailable(f"{node.operator} may take no step, and nothing writes it before")
    return dict.fromkeys(wanted, lost) | named(last)


@handles("Do")
def do(b: Builder, node: Node) -> dict[str, Blob]:
    assert isinstance(node.operator, Do)
    require(node.has("net"), "the argument 'net' is missing")
    outer, blobs = node.operator.bindings, node.workspace
    shared = {inner: blobs[name] for inner, name in outer.items() if name in blobs}
    for inner, name in outer.items():
        if inner != name:
            node.walk.bind(inner, name)
    written = run_nested(b, node, "net", shared)
    return {outer[name]: blob for name, blob in written.items() if name in outer}

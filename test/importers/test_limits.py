"""Beyond a limit a model is refused before it takes memory. Below, work grows with its size."""

import gzip
import inspect
import sys
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest

import netkiln
from caffe2_writer import Caffe2Writer
from chains import CHAINS, INPUT, X, expected
from netkiln import NetkilnError
from netkiln.dialect import Window, ops
from netkiln.importers import walk
from netkiln.support import limits
from nnef_models import OPERATORS, TRACT, write_model
from support import ROOT, build_model


def nnef(statement, preamble=OPERATORS):
    return lambda folder: [write_model(folder, statement, {"x": X}, preamble=preamble)]


def text(name, contents):
    def write(folder):
        (folder / name).write_text(contents)
        return [folder / name]

    return write


def script(*lines):
    return text("graph.txt", "\n".join(["graph(%x : Float(1, 4)):", *lines, "return (%y)"]))


def onnx(nodes, functions=""):
    header = '<ir_version: 10, opset_import: ["": 21, "f": 1]> g (float[1, 4] x) => (float y)'
    return text("model.onnxtxt", f"{header} {{{nodes}}} {functions}")


def caffe2(type, **arguments):
    def write(folder):
        net = Caffe2Writer()
        return [net.save(folder, net.op(type, **arguments))]

    return write


def tar_bomb(folder):
    member = tarfile.TarInfo("w.dat")
    member.size = 17 << 30
    (folder / "model.tgz").write_bytes(gzip.compress(member.tobuf() + bytes(1024)))
    return [folder / "model.tgz"]


def zip_bomb(folder):
    model, weights = CHAINS["flexflow"](folder, 1)
    with zipfile.ZipFile(weights, "a") as archive:
        archive.writestr("more.npy", b"")
        archive.getinfo("more.npy").file_size = 17 << 30
    return [model, weights]


def constant(name, number, type="int"):
    return f"%{name} : {type} = prim::Constant[value={number}]()"


def loops(*counts):
    lines = [constant("go", 1, "bool"), *(constant(f"n{at}", n) for at, n in enumerate(counts))]
    for at in range(len(counts)):
        lines += [f"= prim::Loop(%n{at}, %go)", f"block0(%i{at} : int):"]
    return script(*lines, *["-> (%go)"] * len(counts), "%y : Tensor = aten::relu(%x)")


DOUBLING = "".join(
    f'<domain: "f", opset_import: ["": 21, "f": 1]> F{n} (a) => (c) '
    f"{{b = f.F{n + 1}(a) c = f.F{n + 1}(b)}}"
    for n in range(40)
)
NONE = "%none : NoneType = prim::Constant()"
TOO_MANY = limits.MOST_NODES + 1

EXCESSES = {
    "nnef nodes": (nnef("y = x;" + ";" * TOO_MANY), "nodes"),
    "flexflow nodes": (text("model.ff", "x\n" * TOO_MANY), "200,001 nodes"),
    "script nodes": (script(*["x"] * TOO_MANY), "nodes"),
    "onnx functions": (onnx("y = f.F0(x)", DOUBLING), "1,099,511,627,776 nodes"),
    "tensor": (nnef("y = tile(x, repeats = [999999, 999999]);"), "elements in a tensor"),
    "empty tensor": (caffe2("ConstantFill", shape=[0, 2**40]), "cells along an axis"),
    "axes": (nnef("y = reshape(x, shape = [4] + [1] * 40);"), "41 axes"),
    "window": (nnef("y = box(x, size = [1, 2 ^ 40]);"), "cells in the window"),
    "random fill": (caffe2("GaussianFill", shape=[2**15, 2**15]), "elements to compute"),
    "tract range": (nnef("y = tract_core_range(0, 2 ^ 30, 1);", TRACT), "elements to compute"),
    "onnx range": (
        onnx("a = Size(x) b = Constant<value_int = 4000000000>() y = Range(a, b, a)"),
        "999,999,999 elements to compute",
    ),
    "eye": (
        script(constant("n", 40000), NONE, "%y = aten::eye(%n, %none, %none, %none, %none)"),
        "1,600,000,000 elements to compute",
    ),
    "list": (
        script(constant("n", 2**40), "%l = prim::ListConstruct(%x)", "%y = aten::mul(%l, %n)"),
        "items of a list",
    ),
    "shift": (script(constant("n", 2**40), "%y = aten::__lshift__(%n, %n)"), "overflows"),
    "loop": (loops(10**9), "1,000,000,000 unrolled"),
    "nested loops": (loops(4000, 4000), "16,000,000 unrolled"),
    "pieces": (nnef("y = unstack(tile(x, repeats = [1, 9999]), axis = 1)[0];"), "39,996 unrolled"),
    "comprehension": (nnef("y = [for i in [0] * 300000 yield x][0];"), "300,000 expansions"),
    "nested blocks": (loops(*[1] * 70), "65 levels of blocks"),
    "nested expression": (nnef(f"y = {'-' * 5000}x;"), "nested too deeply"),
    "tar": (tar_bomb, "18,253,611,008 bytes unpacked"),
    "zip": (zip_bomb, "bytes unpacked"),
}


@pytest.mark.parametrize("name", EXCESSES)
def test_an_excess_is_refused_before_it_takes_memory(name, tmp_path):
    write, message = EXCESSES[name]
    files = write(tmp_path)
    tracemalloc.start()
    try:
        with pytest.raises(NetkilnError, match=message):
            netkiln.load(*files)
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("format", CHAINS)
def test_every_format_counts_its_nodes(format, tmp_path, monkeypatch):
    monkeypatch.setattr(walk, "MOST_NODES", 50)
    model = netkiln.load(*CHAINS[format](tmp_path, 20), inputs={INPUT: X})
    np.testing.assert_array_equal(*model.evaluate({INPUT: X}).values(), expected(20))
    with pytest.raises(NetkilnError, match="exceed the limit of 50"):
        netkiln.load(*CHAINS[format](tmp_path, 30), inputs={INPUT: X})


def test_the_limits_are_stated():
    page = (ROOT / "docs" / "limits.md").read_text("utf-8")
    bounds = {name: most for name, most in vars(limits).items() if name.startswith("MOST_")}
    assert [name for name, most in bounds.items() if f"| {most:,} |" not in page] == []


def calls_of(function):
    """Stands in for time. It has little stack to recurse in."""
    calls, depth = 0, sys.getrecursionlimit()

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    sys.setprofile(count)
    try:
        function()
    finally:
        sys.setprofile(None)
        sys.setrecursionlimit(depth)
    return calls


def pointwise(b, x):
    geometry = {"window": Window((1, 1)), "layout": "NCHW", "filter_layout": "OIHW"}
    return b.emit(ops.Conv(x, b.constant(np.eye(8)[..., None, None], "f"), **geometry))


LINKS = {
    "products": lambda b, x: x * 1.5,
    "sums": lambda b, x: b.tanh(x) + x,
    "movements": lambda b, x: b.reshape(b.transpose(x, (0, 1, 3, 2)), x.shape),
}


@pytest.mark.parametrize("link", LINKS)
def test_lowering_a_chain_takes_linear_work(link):
    def work(length):
        def define(b, x):
            x = pointwise(b, x)
            for _ in range(length):
                x = LINKS[link](b, x)
            return [pointwise(b, x)]

        model = build_model({"x": np.ones((1, 8, 2, 3), "f")}, define)
        return calls_of(lambda: model.mlir("kernels", target="x86-64-v3"))

    assert work(120) < 3.3 * work(40)


def test_lowering_a_window_takes_no_more_work_on_a_wider_image():
    def work(width):
        geometry = {"window": Window((3,), before=(1,), after=(1,)), "layout": "NWC"}
        feeds = {"x": np.ones((1, width, 8), "f")}
        model = build_model(feeds, lambda b, x: [b.emit(ops.Pool(x, "max", **geometry))])
        return calls_of(lambda: model.mlir("kernels", target="x86-64-v3"))

    assert work(100_000) < 1.1 * work(100)


@pytest.mark.parametrize("format", CHAINS)
def test_importing_a_chain_takes_linear_work(format, tmp_path):
    def work(length):
        files = CHAINS[format](tmp_path, length)
        netkiln.load(*files, inputs={INPUT: X})  # fills the caches
        return calls_of(lambda: netkiln.load(*files, inputs={INPUT: X}))

    assert work(120) < 3.3 * work(40)

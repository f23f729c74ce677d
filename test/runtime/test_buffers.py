"""A caller's own arrays: those that a run fills, those that it reads in place, and its memory."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import netkiln
from netkiln import NetkilnError, TensorSpec
from netkiln.artifact.vmfb import read_record
from netkiln.runtime.devices import find_gpus
from netkiln.runtime.executor import Executor
from support import aligned, assert_same, needs, slow, tool


def proto_of(signature, body):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g {signature} {{ {body} }}'
    )


def session_of(signature, body, target="cpu", **options):
    return netkiln.Session(netkiln.load(proto_of(signature, body), **options).compile(target))


@pytest.mark.parametrize(
    ("size", "target"), [(6, "cpu"), (20_000, "cpu"), ("n", "cpu"), slow(6, "vulkan")]
)
def test_a_run_fills_the_arrays_that_it_is_given(size, target):
    needs(target == "cpu" or find_gpus(target), "a Vulkan device")
    signature = f"(float[{size}] x) => (float[{size}] same, float[{size}] less, float[{size}] y)"
    session = session_of(signature, "same = Identity(x) less = Neg(x) y = Add(x, x)", target)
    x = aligned(np.arange(6 if size == "n" else size, dtype="f"))
    wanted = {"same": x.copy(), "less": -x, "y": 2 * x}
    strided = np.zeros((len(x), 2), "f")
    results = session.run({"x": x}, out={"y": (column := strided[:, 1])})
    assert results["y"] is column and not strided[:, 0].any()
    assert not np.shares_memory(results["same"], x)
    assert_same(results, wanted)
    assert_same(session.run({"x": x}, out={"less": x}), wanted)  # over its own input


def test_an_output_that_is_the_input_survives_the_filling_of_that_input():
    session = session_of("(float[n] x) => (float[n] y, float[n] z)", "y = Neg(x) z = Identity(x)")
    x = aligned(np.ones(4, "f"))
    assert session.run({"x": x}, out={"y": x})["z"].tolist() == [1] * 4


def test_a_measured_output_fills_the_start_of_its_array():
    session = session_of("(float[5] x) => (int64[1,n] y)", "y = NonZero(x)")
    room, feeds = session.outputs["y"].empty(), {"x": np.float32([0, 1, 0, 1, 0])}
    found = session.run(feeds, out={"y": room})["y"]
    assert found.tolist() == room[:, :2].tolist() == [[1, 3]] and np.shares_memory(found, room)
    assert session.run({"x": np.zeros(5, "f")}, out={"y": room})["y"].shape == (1, 0)
    with pytest.raises(NetkilnError, match=r"too small for a result of \(1, 2\)"):
        session.run(feeds, out={"y": np.empty((1, 1), np.int64)})


def test_a_bad_array_is_refused_before_the_state_changes():
    signature = "(float[2] x, float[2] a) => (float[2] y, float[2] b)"
    session = session_of(signature, "b = Add(a, x) y = Neg(b)", state={"a": "b"})
    feeds, frozen = {"x": np.ones(2, "f")}, np.broadcast_to(np.float32(0), 2)
    for out, message in [
        ([np.empty(2, "f")], "out must be a dict"),
        ({"z": np.empty(2, "f")}, "the outputs are 'y', but out has 'z'"),
        ({"y": [0.0, 0.0]}, "must be a NumPy array that can be written"),
        ({"y": frozen}, "must be a NumPy array that can be written"),
        ({"y": np.empty(2)}, r"must be float32 with the shape \(2,\), not float64"),
        ({"y": np.empty((3, 2), "f")}, r"not float32 with \(3, 2\)"),
    ]:
        with pytest.raises(NetkilnError, match=message):
            session.run(feeds, out=out)
    assert session.run(feeds)["y"].tolist() == [-1, -1]


def test_only_an_input_that_is_not_aligned_is_copied(monkeypatch):
    session, copied = session_of("(float[9000] x) => (float[9000] y)", "y = Neg(x)"), []
    upload = Executor._upload
    monkeypatch.setattr(Executor, "_upload", lambda *given: copied.append(1) or upload(*given))
    memory = aligned(np.arange(9001, dtype="f"))
    memory.flags.writeable = False
    for start, copies in (0, 0), (1, 1):
        x = memory[start:][:9000]
        assert_same(session.run({"x": x}), {"y": -x})
        assert len(copied) == copies


@pytest.mark.parametrize("size", [9000, "n"])
def test_a_state_does_not_follow_the_array_that_it_came_from(size):
    signature = f"(float[{size}] x, float[{size}] a) => (float[{size}] y, float[{size}] b)"
    session = session_of(signature, "y = Neg(a) b = Identity(x)", state={"a": "b"})
    frame = TensorSpec([9000]).empty()
    for number in range(1, 4):
        frame.fill(number)
        assert set(session.run({"x": frame})["y"]) == {1 - number}


def test_an_array_of_unknown_size_cannot_be_made():
    with pytest.raises(NetkilnError, match="has symbols"):
        TensorSpec(["n"]).empty()
    assert TensorSpec(["n", 2]).at({"n": 0}).empty().shape == (0, 2)


PEAK_GROWTH = """
import re, sys, numpy, netkiln
def peak(): return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
x = numpy.ones((1, 4, 512, 512), "f")
before = peak()
netkiln.Session(sys.argv[1], threads=1).run({"x": x})
print(peak() - before)
"""


@pytest.mark.parametrize("size", ["512", slow("h")])
def test_the_memory_that_compile_reports_is_what_a_run_takes(size, tmp_path):
    needs(sys.platform == "linux", "Linux")
    body = "a = Conv<pads=[1,1,1,1]>(x, v) b = Softmax<axis=1>(a) y = Conv<strides=[2,2]>(b, w)"
    proto = proto_of(f"(float[1,4,{size},512] x) => (float[] y)", body)
    for name, shape in ("v", (48, 4, 3, 3)), ("w", (16, 48, 2, 2)):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f"), name))
    onnx.save(proto, tmp_path / "m.onnx")
    command = "netkiln", "compile", "m.onnx", "-o", "m.vmfb", *["--size=h=512"] * (size == "h")
    line = tool(*command, cwd=tmp_path, check=True).stdout.splitlines()[-1]
    told = re.fullmatch(r"m.vmfb: for cpu \(\w+\), \S+ kB; a run needs (\S+) MB of memory", line)
    assert tool("netkiln", "inspect", "m.vmfb", cwd=tmp_path).stdout.startswith(line)
    taken = int(subprocess.check_output([sys.executable, "-c", PEAK_GROWTH, tmp_path / "m.vmfb"]))
    # Room for sizes to grow is reserved, and takes no pages until they do.
    assert 0.75 < taken / (float(told[1]) * 1e6) < 1.1


def test_the_memory_of_a_cache_counts_and_that_of_unbounded_sizes_is_open():
    signature = "(float[n,256] x, float[p,256] past) => (float[] y, float[q,256] present)"
    proto = proto_of(signature, "present = Concat<axis=0>(past, x) y = ReduceMax(present)")
    for sizes, is_bounded in ({"p": 4096, "n": 1}, True), ({"p": 4096}, False):
        record = read_record(netkiln.load(proto, state={"past": "present"}, sizes=sizes).compile())
        assert record.is_bounded == is_bounded
        assert 1 <= record.working_bytes / (4096 * 256 * 4) < 4


def test_a_fixed_state_counts_twice_and_a_measured_size_at_its_bound():
    signature = "(float[1] x, float[1000000] a) => (float y, float[1000000] b)"
    proto = proto_of(signature, "b = Add(a, x) y = ReduceSum<keepdims=0>(b)")
    assert 8e6 <= read_record(netkiln.load(proto, state={"a": "b"}).compile()).working_bytes < 9e6
    proto = proto_of("(float[1000,1000] x) => (int64[2,n] y)", "y = NonZero(x)")
    record = read_record(netkiln.load(proto).compile())
    assert record.is_bounded and record.working_bytes > 2 * 16e6  # the result, and its copy

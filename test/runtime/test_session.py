"""Loading and running artifacts."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netkiln
from netkiln import NetkilnError, Session, TensorSpec
from netkiln.artifact.vmfb import read_record
from netkiln.runtime.workers import yielding_to_workers
from netkiln.support import host
from support import DIGITS, assert_same, edited, tool

BATCH = (256, 1, 8, 8)


@pytest.fixture(scope="module")
def threaded_vmfb(tmp_path_factory):
    path = tmp_path_factory.mktemp("artifacts") / "batch.vmfb"
    netkiln.load(DIGITS, inputs={"image": BATCH}).compile().save(path)
    return path


@pytest.mark.parametrize("threads", [None, 1, 3])
def test_any_number_of_threads(digits, threaded_vmfb, image, threads):
    results = Session(threaded_vmfb, threads=threads).run({"image": image.repeat(BATCH[0], 0)})
    expected = digits.evaluate({"image": image})["probabilities"].repeat(BATCH[0], 0)
    assert_same(results, {"probabilities": expected})


def test_only_a_model_with_enough_work_wakes_threads(digits_vmfb, threaded_vmfb):
    assert [read_record(path).is_small for path in (digits_vmfb, threaded_vmfb)] == [True, False]


def test_matches_the_evaluator(digits, digits_vmfb, image):
    session = Session(digits_vmfb)
    assert session.inputs == digits.inputs == {"image": TensorSpec((1, 1, 8, 8))}
    assert session.outputs == digits.outputs == {"probabilities": TensorSpec((1, 10))}
    assert_same(session.run({"image": image}), digits.evaluate({"image": image}))


def test_memory_order_and_byte_order_do_not_matter(digits_vmfb, image):
    session = Session(digits_vmfb)
    for variant in np.asfortranarray(image), image.astype(">f4"), image.repeat(2, -1)[..., ::2]:
        assert_same(session.run({"image": variant}), session.run({"image": image}), 0, 0)


def test_the_caller_owns_the_results(digits_vmfb, image):
    with Session(digits_vmfb) as session:
        first = session.run({"image": image})["probabilities"]
        kept = first.copy()
        session.run({"image": image * 0})
    with pytest.raises(NetkilnError, match="closed"):
        session.run({"image": image})
    del session
    gc.collect()
    assert first.flags.owndata and first.flags.writeable
    np.testing.assert_array_equal(first, kept)


def test_dropping_a_session_right_after_a_run_does_not_deadlock(threaded_vmfb):
    """The race is with a worker that is still cleaning up, so it shows on a crowded machine."""
    script = f"""
import faulthandler, netkiln, numpy
for _ in range(300):
    faulthandler.dump_traceback_later(30, exit=True)
    netkiln.Session({str(threaded_vmfb)!r}, threads=4).run({{"image": numpy.ones({BATCH}, "f")}})
"""
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4


def test_threads_share_a_session(digits, digits_vmfb, image):
    session, feeds = Session(digits_vmfb), [{"image": np.roll(image, n)} for n in range(64)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(session.run, feeds * 8))
    for result, expected in zip(results, [digits.evaluate(f) for f in feeds] * 8, strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"data": np.zeros((1, 1, 8, 8), "f")}, "inputs are 'image', but got 'data'"),
        ({}, "but got none"),
        ({"image": np.zeros((8, 8), "f")}, r"'image' must have the shape \(1, 1, 8, 8\)"),
        ({"image": np.zeros((1, 1, 8, 8))}, "'image' must be float32, not float64"),
        ({"image": [[1], [1, 2]]}, "'image' is not an array"),
        (np.zeros((1, 1, 8, 8), "f"), "pass a dict"),
    ],
)
def test_wrong_feeds(digits, digits_vmfb, feeds, message):
    for run in Session(digits_vmfb).run, digits.evaluate:
        with pytest.raises(NetkilnError, match=message):
            run(feeds)


@pytest.mark.parametrize("threads", [0, -1, 1.5, 1000])
def test_wrong_thread_counts(digits_vmfb, threads):
    with pytest.raises(NetkilnError, match="threads must be"):
        Session(digits_vmfb, threads=threads)


@pytest.mark.parametrize("kept", [0, 50, -3000, -100])
def test_a_cut_artifact_is_refused(digits_vmfb, tmp_path, kept):
    (tmp_path / "cut.vmfb").write_bytes(digits_vmfb.read_bytes()[:kept])
    with pytest.raises(NetkilnError, match=r"cut\.vmfb is not a usable"):
        Session(tmp_path / "cut.vmfb")


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "arrays.npz", x=np.zeros(999))
    source = "func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }"
    flags = "--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=vmvx"
    tool("iree-compile", "-", *flags, "-o", tmp_path / "foreign.vmfb", input=source, check=True)
    messages = {"arrays.npz": "not compiled by netkiln", "foreign.vmfb": "not compiled by netkiln"}
    for name, message in (messages | {"absent.vmfb": "No such file", "": "is a folder"}).items():
        with pytest.raises(NetkilnError, match=message):
            Session(tmp_path / name)


def test_a_later_format_is_refused(digits_vmfb, tmp_path):
    later = edited(digits_vmfb, b'"format_version": 3', b'"format_version": 9')
    (tmp_path / "later.vmfb").write_bytes(later)
    with pytest.raises(NetkilnError, match=r"format version 9.*upgrade"):
        Session(tmp_path / "later.vmfb")


def test_code_for_another_processor_is_refused(digits, monkeypatch):
    artifact = digits.compile("x86-64-v4")
    monkeypatch.setattr(host, "architecture", lambda: "x86_64")
    monkeypatch.setattr(host, "cpu_features", lambda: {"avx", "avx2", "fma", "f16c"})
    with pytest.raises(NetkilnError, match=r"needs avx512bw, .*which this CPU lacks"):
        Session(artifact)
    with pytest.raises(NetkilnError, match="it is for aarch64, and this machine is x86_64"):
        Session(digits.compile("aarch64"))


def test_stock_iree_runs_the_artifact(digits, digits_vmfb, image, tmp_path):
    np.save(tmp_path / "x.npy", image)
    flags = f"--module={digits_vmfb}", "--function=main", "--input=@x.npy", "--output=@y.npy"
    tool("iree-run-module", *flags, cwd=tmp_path, check=True)
    assert_same({"probabilities": np.load(tmp_path / "y.npy")}, digits.evaluate({"image": image}))


def test_running_needs_no_compiler(digits_vmfb):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["iree.compiler", "google.protobuf", "typer", "rich"]))
import netkiln, numpy
print(*netkiln.Session({str(digits_vmfb)!r}).run({{"image": numpy.ones((1, 1, 8, 8), "f")}}))
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"probabilities"]


def test_the_public_names():
    names = [
        "SEEDED",
        "Artifact",
        "Assumption",
        "Image",
        "Model",
        "NetkilnError",
        "Quantization",
        "Report",
        "Session",
        "TensorSpec",
        "inspect",
        "load",
    ]
    assert [name for name in netkiln.__all__ if getattr(netkiln, name)] == names


@pytest.mark.skipif(sys.platform != "linux", reason="the policies are Linux's")
def test_a_caller_gets_its_scheduling_policy_back(threaded_vmfb):
    before = os.sched_getscheduler(0)
    netkiln.Session(threaded_vmfb, threads=2).run({"image": np.ones(BATCH, np.float32)})
    assert os.sched_getscheduler(0) == before
    with pytest.raises(KeyboardInterrupt), yielding_to_workers():
        raise KeyboardInterrupt
    assert os.sched_getscheduler(0) == before

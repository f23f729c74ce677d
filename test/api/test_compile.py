"""Compiling: stages, targets, failures and awkward names."""

import errno
from pathlib import Path

import numpy as np
import pytest

import netkiln
from caffe2_cases import CASES
from caffe2_writer import Caffe2Writer
from netkiln import NetkilnError
from netkiln.dialect import Program, verify
from netkiln.pipelines import iree
from netkiln.support import host
from support import assert_same, tool


def test_stages(digits):
    assert "kiln.clamp" in digits.mlir()
    assert "kiln.clamp" not in (optimized := digits.mlir("optimized")) and "kiln.conv" in optimized
    assert "kiln." not in (linalg := digits.mlir("linalg")) and "flow.dispatch" not in linalg
    assert len(linalg) < 20_000  # no weights
    assert "flow.dispatch" in digits.mlir("kernels", target="aarch64")
    assert "flow.dispatch" not in digits.mlir("kernels", tuned=False)


def test_unknown_stage_and_target(digits):
    with pytest.raises(NetkilnError, match=r"unknown stage 'llvm'.*'optimized'"):
        digits.mlir("llvm")
    with pytest.raises(NetkilnError, match=r"unknown target 'z80'.*'x86-64-v3'"):
        digits.compile("z80")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["x86-64", "x86-64-v3"])
@pytest.mark.parametrize("family", ["activations", "int8_products"])
def test_older_processors(family, target, tmp_path):
    if "avx2" not in host.cpu_features():
        pytest.skip("needs an x86-64 machine with AVX2")
    case = CASES[family]()
    model = netkiln.load(case.write(tmp_path), inputs=case.feeds)
    assert_same(netkiln.Session(model.compile(target)).run(case.feeds), model.evaluate(case.feeds))


@pytest.mark.slow
def test_stock_mlir_and_the_verifier_accept_every_imported_family(tmp_path):
    (tmp_path / "kiln.irdl").write_text(tool("netkiln-opt", "--print-irdl", check=True).stdout)
    for family, build in CASES.items():
        case = build()
        model = netkiln.load(case.write(tmp_path / family), inputs=case.feeds)
        texts = [model.mlir(), model.mlir("optimized")]
        for text in texts:
            verify(Program(text))
        if family == "control":  # IRDL cannot declare the ops with regions
            continue
        flags = f"--irdl-file={tmp_path / 'kiln.irdl'}", "--split-input-file"
        checked = tool("iree-opt", *flags, input="\n// -----\n".join(texts))
        assert (checked.returncode, checked.stderr) == (0, ""), family


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("kill -SEGV $$", r"crashed \(Segmentation fault"),
        ("echo 'error: no' >&2; exit 1", "error: no"),
    ],
)
def test_a_failing_compiler_is_an_error(digits, tmp_path, monkeypatch, script, message):
    compiler = tmp_path / "compiler"
    compiler.write_text(f"#!/bin/sh\n{script}\n")
    compiler.chmod(0o755)
    monkeypatch.setattr(iree.compiler, "find_tool", lambda name: compiler)
    with pytest.raises(NetkilnError, match=message):
        digits.compile()


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "net.vmfb").write_bytes(b"good")
    monkeypatch.setattr(Path, "replace", full_disk)
    with pytest.raises(NetkilnError, match=r"cannot write .*net\.vmfb: No space"):
        netkiln.Artifact(b"new").save(tmp_path / "net.vmfb")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"good"]


def test_names_stay_text(tmp_path):
    x, w, y = 'in "%0" \\ é\n', "@w{}#-", "出力 > for this model; [/red]\0"
    net = Caffe2Writer()
    net.op("Gather", net.weight(np.arange(99, dtype="f"), w), x, out=y)
    model = netkiln.load(net.save(tmp_path, y), inputs={x: np.zeros(1, "i")})
    verify(Program(model.mlir()))
    session = netkiln.Session(model.compile())
    assert session.run({x: np.int32([7])}) == {y: 7}
    with pytest.raises(NetkilnError) as error:
        session.run({x: np.int32([99])})
    assert str(error.value) == f"node {y!r} (Gather): an index in {x!r} is out of range for 99 rows"

"""Every target compiles, and those that this machine can run or emulate give the right numbers."""

import json
import re
import shlex
import struct
import subprocess
import sys

import numpy as np
import onnx
import pytest

import netkiln
import onnx_cases
from caffe2_cases import CASES
from emulation import emulator
from netkiln import NetkilnError
from netkiln.pipelines.targets import TARGETS, Target
from netkiln.runtime import devices
from netkiln.support import host
from onnx_models import model_of
from random_layers import RandomLayers
from support import DIGITS, ROOT, build_model, slow, tool

PLAIN = "x86-64-v3", "x86-64", "aarch64", "raspberry-pi-5", "riscv64-v", "vulkan", "cuda"
ELF_MACHINES = {"x86_64": 62, "aarch64": 183, "riscv64": 243}


@pytest.mark.parametrize("name", [name if name in PLAIN else slow(name) for name in TARGETS])
def test_the_code_is_for_the_target(name):
    target, x = TARGETS[name], np.ones((4, 8), np.float32)
    model = build_model({"x": x}, lambda b, x: [b.tanh(b.matmul(x, b.constant(np.eye(8), "f")))])
    code = model.compile(name)._vmfb
    if target.device == "cpu":
        (machine,) = struct.unpack_from("<H", code, code.index(b"\x7fELF") + 18)
        assert machine == ELF_MACHINES[target.architecture]
    elif target.device == "cuda":
        assert re.search(rb"\.target (\w+)", code)[1].decode() == target.architecture
    else:
        assert struct.pack("<I", 0x07230203) in code  # SPIR-V's magic number


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cuda", "riscv64", "riscv64-v", "riscv64-v256"])
@pytest.mark.parametrize("family", ["int8_products", "reductions"])
def test_what_cannot_run_here_compiles_and_is_refused(family, target, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "find_gpus", lambda device: [])
    case = CASES[family]()
    artifact = netkiln.load(case.write(tmp_path), inputs=case.feeds).compile(target)
    with pytest.raises(NetkilnError, match=r"no cuda device was found|it is for riscv64"):
        netkiln.Session(artifact)


@pytest.mark.parametrize(
    "target", ["x86-64-v3-vnni", "x86-64-v4", "x86-64-v4-vnni", "x86-64-v4-bf16"]
)
def test_llvm_knows_the_int8_instructions(target):
    model = RandomLayers(0).model(["quantized_expanded"], 1)
    unit = TARGETS[target].vectors
    assert (unit.byte_product or unit.pair_product) in model.mlir("kernels", target=target)
    assert b"\x7fELF" in model.compile(target)._vmfb


@pytest.mark.parametrize("flags", ["avx2 avx_vnni fma", "avx2 avx512_vnni avx_vnni_int8"])
def test_avx_vnni_is_known_from_what_linux_lists(flags, tmp_path, monkeypatch):
    (listing := tmp_path / "cpuinfo").write_text(f"flags\t\t: {flags}\n")
    monkeypatch.setattr(host, "_CPU_INFO", listing)
    assert ("avxvnni" in host.cpu_features.__wrapped__()) == flags.endswith("fma")


@pytest.mark.parametrize(
    ("vendor", "level", "is_cheaper"),
    [("AuthenticAMD", "v4", True), ("AuthenticAMD", "v3", False), ("GenuineIntel", "v4", False)],
)
def test_the_cost_of_memory_follows_the_host(vendor, level, is_cheaper, tmp_path, monkeypatch):
    named = TARGETS[f"x86-64-{level}"]
    (listing := tmp_path / "cpuinfo").write_text(f"vendor_id\t: {vendor}\n")
    monkeypatch.setattr(host, "_CPU_INFO", listing)
    monkeypatch.setattr(host, "architecture", lambda: "x86_64")
    monkeypatch.setattr(host, "cpu_features", lambda: set(named.features))
    assert (Target.named("cpu").vectors.byte_cost < named.vectors.byte_cost) == is_cheaper


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cuda:h100", "'cuda:sm_80'.*also runs on newer"),
        ("cuda:sm_90", "also runs on newer"),
        ("aarch64:z80", "'aarch64:cortex-a76'"),
        ("vulkan:ampere", "'vulkan'"),
    ],
)
def test_unknown_models_are_refused(digits, name, message):
    with pytest.raises(NetkilnError, match=f"unknown target '{name}'.*{message}"):
        digits.compile(name)


def test_the_command_lists_every_target():
    listed = re.findall(r"[\w-]+", tool("netkiln", "targets", check=True).stdout)
    assert {name.rpartition(":")[2] for name in TARGETS} | {"Devices"} <= set(listed)


def pack(cases, target, *arguments):
    """Packs the cases, and checks them as another machine would."""
    archive = cases / "pack.pyz"
    command = [sys.executable, ROOT / "tools/pack.py", cases, "--target", target, "-o", archive]
    subprocess.run(command, check=True)
    return subprocess.run([sys.executable, archive, *arguments], capture_output=True, text=True)


def write_case(folder, model, feeds):
    folder.mkdir(exist_ok=True)
    np.savez(folder / "inputs.npz", **feeds)
    (folder / "case.json").write_text(json.dumps({"model": str(model), "atol": 1e-4}))


def test_a_pack_times_what_is_right_and_reports_what_is_wrong(digits_vmfb, image, tmp_path):
    write_case(tmp_path / "good", DIGITS, {"image": image})
    write_case(tmp_path / "bad", digits_vmfb, {"image": image})
    np.savez(tmp_path / "bad" / "expected.npz", probabilities=np.full((1, 10), 0.5, "f"))
    checked = pack(tmp_path, "cpu", "--seconds=0.01")
    assert checked.returncode == 1
    assert re.fullmatch(
        r"bad cpu: wrong: 10 of 10 .*\ngood cpu: [0-9.]+ ms\n1 of 2 pass\n", checked.stdout
    )


@pytest.mark.slow
def test_a_pack_makes_all_runs_of_a_case_and_expects_its_error(tmp_path):
    header = '<ir_version: 10, opset_import: ["": 18]> g (float[n] x, float[n] a) => (float[n] y'
    model = onnx.parser.parse_model(header + ", float[n] b) { b = Add(a, x) y = Neg(b) }")
    onnx.save(model, tmp_path / "model.onnx")
    ones, shared = np.ones(2, "f"), {"model": "../model.onnx", "state": {"a": "b"}}
    for name, second, last, extra in (
        ("good", ones, -2 * ones, {}),
        ("late", ones, -ones, {}),
        ("refusing", np.ones(3, "f"), ones, {"error": "in the state"}),
        ("lenient", ones, ones, {"error": "in the state"}),
    ):
        (folder := tmp_path / name).mkdir()
        (folder / "case.json").write_text(json.dumps({**shared, **extra, "shapes": {"x": ["n"]}}))
        for suffix, x, y in ("", ones, -ones), ("-2", second, last):
            np.savez(folder / f"inputs{suffix}.npz", x=x)
            np.savez(folder / f"expected{suffix}.npz", y=y)
    report = r"late cpu: wrong: 2 of 2 .*\nlenient cpu: wrong: no run failed .*\n2 of 4 pass\n"
    assert re.fullmatch(report, pack(tmp_path, "cpu").stdout)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["aarch64", "raspberry-pi-5", "graviton3"])
def test_a_pack_runs_under_emulation(target, tmp_path):
    for family in "convolution", "int8_products":
        case = CASES[family]()
        write_case(tmp_path / family, case.write(tmp_path / family), case.feeds)
    proto, feeds = model_of(
        21, onnx_cases.CASES["quantized"][1], onnx_cases.FEEDS, onnx_cases.STORED
    )
    write_case(tmp_path / "signed_weights", tmp_path / "signed_weights/model.onnx", feeds)
    onnx.save(proto, tmp_path / "signed_weights/model.onnx")
    command = shlex.join(emulator(target))
    assert pack(tmp_path, target, "--run-module", command).stdout == "3 of 3 pass\n"


def features_listed(target):
    source = "func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }"
    flags = *TARGETS[target].iree_flags, "--compile-to=preprocessing"
    printed = tool("iree-compile", "-", *flags, input=source, check=True).stdout
    return re.search('cpu_features = "(.*?)"', printed)[1].split(",")


def features_that_llvm_may_use(target):
    listed = features_listed(target)
    return {name[1:] for name in listed if name[0] == "+" and f"-{name[1:]}" not in listed}


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v3-vnni", "x86-64-v4-vnni"])
def test_x86_code_needs_only_features_that_a_session_checks(target):
    used = features_that_llvm_may_use(target)
    baseline = {"64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2", "x87"}
    before_avx = {"crc32", "sse3", "sse4.1", "sse4.2", "ssse3", "xsave"}
    assert used - baseline - before_avx == set(TARGETS[target].features)


@pytest.mark.parametrize("target", ["raspberry-pi-4", "graviton3", "aarch64:cortex-x925"])
def test_arm_code_needs_no_vector_extension_that_a_session_does_not_check(target):
    used = features_that_llvm_may_use(target)
    assert used >= set(TARGETS[target].features)
    assert "+sve" not in features_listed(target)  # for which IREE would mask its own vectors
    assert not any(re.match("sve|sme|sha|aes|sm4|complxnum", feature) for feature in used)

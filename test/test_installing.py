"""The wheels, outside the checkout. What they need is linked in, so no registry is asked."""

import subprocess
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from chains import CHAINS, INPUT, X, expected
from support import DIGITS, ROOT, assert_same, tool
from wheels import PIP, WITHOUT_CHECKOUT, build_wheel

ONLY_RUNS = "needs the compiler, but this installation only runs artifacts"


class Environment:
    def __init__(self, home):
        venv.create(home, symlinks=True)
        self.home = home
        self.packages = Path(sysconfig.get_path("purelib", vars={"base": str(home)}))

    def install(self, *arguments):
        pip = *PIP, "--python", self.home / "bin/python"
        command = *pip, "install", "--no-index", "--no-compile", *arguments
        subprocess.run(command, env=WITHOUT_CHECKOUT, check=True)

    def link(self, requirements):
        """These distributions and all that they require, from the environment of the tests."""
        for requirement in map(Requirement, requirements):
            if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
                continue
            for file in metadata.files(requirement.name):
                if ".." not in file.parts and not (self.packages / file).is_symlink():
                    (self.packages / file).parent.mkdir(parents=True, exist_ok=True)
                    (self.packages / file).symlink_to(file.locate())
            self.link(metadata.requires(requirement.name) or ())

    def link_everything(self):
        (self.packages / "others.pth").write_text(sysconfig.get_path("purelib"))

    def run(self, name, *arguments, status=0):
        command = self.home / "bin" / name, *arguments
        options = {"cwd": self.home, "env": WITHOUT_CHECKOUT, "encoding": "utf-8"}
        finished = subprocess.run(command, capture_output=True, **options)
        assert finished.returncode == status, finished.stderr
        return finished.stderr if status else finished.stdout

    def outputs_of(self, artifact, image):
        np.savez(self.home / "in.npz", image=image)
        script = f"""
import importlib.util, netkiln, numpy
assert not any(map(importlib.util.find_spec, ["iree.compiler", "onnx", "google"]))
numpy.savez("out.npz", **netkiln.Session({str(artifact)!r}).run(dict(numpy.load("in.npz"))))
"""
        self.run("python", "-c", script)
        with np.load(self.home / "out.npz") as outputs:
            return dict(outputs)


@pytest.fixture(scope="module")
def full_wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


def host_at(home, full_wheel):
    host = Environment(home)
    host.install("--no-deps", full_wheel)
    host.link_everything()
    return host


@pytest.fixture(scope="module")
def host(full_wheel, tmp_path_factory):
    return host_at(tmp_path_factory.mktemp("host"), full_wheel)


@pytest.fixture(scope="module")
def runtime_wheel(host):
    return host.home / host.run("netkiln", "wheel", "-o", "new/folder").strip()


def described(wheel):
    return metadata.PathDistribution(
        next(x for x in zipfile.Path(wheel).iterdir() if x.name.endswith(".dist-info"))
    )


@pytest.fixture(scope="module")
def device(runtime_wheel, tmp_path_factory):
    """It has only what the wheel declares."""
    device = Environment(tmp_path_factory.mktemp("device"))
    device.link(described(runtime_wheel).requires)
    device.install(runtime_wheel)
    return device


def test_the_runtime_wheel_takes_its_facts_from_the_full_one(runtime_wheel, full_wheel):
    runtime, full = described(runtime_wheel), described(full_wheel)
    assert runtime_wheel.name == f"netkiln_runtime-{full.version}-py3-none-any.whl"
    names = [Requirement(text).name for text in runtime.requires]
    assert names == ["iree-base-runtime", "ml-dtypes", "numpy", "rich", "typer"]
    assert set(runtime.requires) < set(full.requires)
    assert runtime.read_text("licenses/LICENSE") == (ROOT / "LICENSE").read_text("utf-8")
    assert [entry.name for entry in runtime.entry_points] == ["netkiln"]


def test_an_editable_installation_packs_the_same_files(runtime_wheel, full_wheel, tmp_path):
    written = tool("netkiln", "wheel", "-o", tmp_path, check=True).stdout.strip()

    def package(wheel):
        with zipfile.ZipFile(wheel) as archive:
            return {x: archive.read(x) for x in archive.namelist() if x.startswith("netkiln/")}

    parts = "__init__.py", "py.typed", "support", "artifact", "runtime", "cli"
    wanted = {name: x for name, x in package(full_wheel).items() if name.split("/")[1] in parts}
    assert package(written) == package(runtime_wheel) == wanted


def test_a_wheel_needs_a_folder(host):
    assert "cannot write" in host.run("netkiln", "wheel", "-o", "pyvenv.cfg", status=1)


def test_a_device_runs_artifacts(device, digits, digits_vmfb, image):
    assert_same(device.outputs_of(digits_vmfb, image), digits.evaluate({"image": image}))
    assert "1x10xf32" in device.run("netkiln", "run", digits_vmfb, "--inputs", "in.npz")
    assert "in kernels" in device.run("netkiln", "bench", digits_vmfb, "--seconds=0", "--profile")
    assert "runs here  yes" in device.run("netkiln", "inspect", digits_vmfb)
    assert device.run("netkiln", "targets").startswith("Devices:\n  cpu")


@pytest.mark.parametrize(
    "arguments",
    [
        ["compile", DIGITS, "-o", "n.vmfb"],
        ["quantize", DIGITS, "--weight-bits=8", "-o", "n.vmfb"],
        ["inspect", DIGITS],
        ["verify", DIGITS],
        ["wheel", "-o", "."],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_device_says_that_it_only_runs_artifacts(device, arguments):
    (line,) = device.run("netkiln", *arguments, status=1).splitlines()
    assert line.startswith("error: ") and ONLY_RUNS in line


@pytest.mark.parametrize("name", ["load", "inspect", "Model"])
def test_a_device_says_so_in_python(device, name):
    error = device.run("python", "-c", f"from netkiln import {name}", status=1)
    assert f"NetkilnError: netkiln.{name} {ONLY_RUNS}" in error


def test_both_wheels_in_one_environment_must_be_of_one_build(
    full_wheel, runtime_wheel, digits_vmfb, tmp_path
):
    both = host_at(tmp_path / "venv", full_wheel)
    both.install("--no-deps", runtime_wheel)
    assert "all supported" in both.run("netkiln", "inspect", DIGITS)

    with (both.packages / "netkiln/runtime/session.py").open("a") as file:
        file.write("# another build\n")
    other = both.run("netkiln", "wheel", "-o", ".").strip()
    both.install("--no-deps", "--force-reinstall", both.home / other)
    error = both.run("netkiln", "inspect", DIGITS, status=1)
    assert "pip uninstall netkiln netkiln-runtime" in error
    assert "runs here  yes" in both.run("netkiln", "inspect", digits_vmfb)


def test_the_full_wheel_runs_artifacts_without_its_dependencies(
    full_wheel, digits, digits_vmfb, image, tmp_path
):
    device = Environment(tmp_path / "venv")
    device.install("--no-deps", full_wheel)
    device.link(["iree-base-runtime", "numpy"])
    assert_same(device.outputs_of(digits_vmfb, image), digits.evaluate({"image": image}))
    device.link(["typer"])
    assert "median" in device.run("netkiln", "bench", digits_vmfb, "--seconds=0")
    assert ONLY_RUNS in device.run("netkiln", "inspect", DIGITS, status=1)


def test_a_host_compiles_every_format(host, tmp_path):
    models = []
    for format, write in CHAINS.items():
        (tmp_path / format).mkdir()
        models.append([file and str(file) for file in write(tmp_path / format, 1)])
    script = f"""
import netkiln, numpy
feeds = {{{INPUT!r}: numpy.float32({X.tolist()})}}
for files in {models}:
    (y,) = netkiln.Session(netkiln.load(*files, inputs=feeds).compile()).run(feeds).values()
    print(y.tolist())
"""
    printed = host.run("python", "-c", script).splitlines()
    assert printed == [str(expected().tolist())] * len(CHAINS)

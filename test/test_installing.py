"""The wheel, outside the checkout. What it needs is linked in, so no registry is asked."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import numpy as np

from chains import CHAINS, INPUT, X, expected
from support import ROOT, assert_same

PIP = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
SOURCES = "pyproject.toml", "README.md", "LICENSE", "python", "dialect", "importers", "pipelines"


def build_wheel(folder):
    shutil.copytree(
        ROOT,
        folder / "source",
        symlinks=True,
        ignore=lambda at, names: set(names) - set(SOURCES) if Path(at) == ROOT else (),
    )
    build = "wheel", "--no-deps", "--no-build-isolation", "--no-index", folder / "source"
    subprocess.run([*PIP, *build], cwd=folder, check=True)
    return next(folder.glob("*.whl"))


def test_a_device_needs_only_the_runtime_and_a_host_compiles_every_format(
    digits, digits_vmfb, image, tmp_path
):
    wheel, home = build_wheel(tmp_path), tmp_path / "venv"
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    subprocess.run(
        [*PIP, "--python", python, "install", "--no-deps", "--no-compile", wheel], check=True
    )
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(home)}))

    def run(script):
        subprocess.run([python, "-I", "-c", script], cwd=tmp_path, check=True)

    for name in "iree-base-runtime", "ml_dtypes", "numpy":  # the first requires the others
        for file in metadata.files(name):
            if ".." not in file.parts:
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                (packages / file).symlink_to(file.locate())
    np.savez(tmp_path / "in.npz", image=image)
    run(f"""
import importlib.util, netkiln, numpy
assert not any(map(importlib.util.find_spec, ["iree.compiler", "onnx", "google", "typer"]))
numpy.savez("out.npz", **netkiln.Session({str(digits_vmfb)!r}).run(dict(numpy.load("in.npz"))))
""")
    with np.load(tmp_path / "out.npz") as outputs:
        assert_same(dict(outputs), digits.evaluate({"image": image}))

    (packages / "others.pth").write_text(sysconfig.get_path("purelib"))
    models = []
    for format, write in CHAINS.items():
        (tmp_path / format).mkdir()
        models.append([file and str(file) for file in write(tmp_path / format, 1)])
    run(f"""
import netkiln, numpy
feeds = {{{INPUT!r}: numpy.float32({X.tolist()})}}
for files in {models}:
    (y,) = netkiln.Session(netkiln.load(*files, inputs=feeds).compile()).run(feeds).values()
    assert y.tolist() == {expected().tolist()}
""")

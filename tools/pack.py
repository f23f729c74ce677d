"""Packs artifacts with inputs and expected outputs, to check and time them on another machine.

The result runs as `python PACK.pyz` wherever iree-base-runtime and NumPy are installed.
"""

import argparse
import json
import shutil
import sys
import tempfile
import zipapp
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import netkiln

_CASE = """A case is a folder with inputs.npz, expected.npz and a case.json such as
{"model": "net.ff", "weights": "w.safetensors", "rtol": 1e-4, "atol": 1e-5}. The model may be a
.vmfb. Without expected.npz the NumPy evaluator supplies it. Further runs of one session are
inputs-2.npz with expected-2.npz, and so on. A case may have "shapes" with symbols, and the "sizes"
and "state" of netkiln.load. With an "error", a run must fail with that text in its message."""

_BENCHMARK = "benchmark_gpu.py", "gpu_networks.py", "timing.py"


def stage(case: Path, destination: Path, targets: Sequence[str]) -> str | None:
    """Writes TARGET.vmfb beside the case's arrays. Returns why it could not, if it could not."""
    description = json.loads((case / "case.json").read_bytes())
    for later in case.glob("inputs-*.npz") if "error" not in description else ():
        if not (expected := case / later.name.replace("inputs", "expected")).exists():
            return f"{expected} is missing"
    destination.mkdir(parents=True)
    for file in case / "case.json", *case.glob("inputs*.npz"), *case.glob("expected*.npz"):
        shutil.copyfile(file, destination / file.name)
    if (source := case / description["model"]).suffix == ".vmfb":
        for file in filter(Path.exists, (source, source.with_suffix(".irpa"))):
            shutil.copyfile(file, destination / f"{targets[0]}{file.suffix}")
        return None
    feeds = dict(np.load(case / "inputs.npz")) if (case / "inputs.npz").exists() else {}
    weights = case / description["weights"] if "weights" in description else None
    try:
        options = {key: description.get(key) for key in ("overrides", "sizes", "state")}
        model = netkiln.load(source, weights, inputs=_inputs(description, feeds), **options)
        for target in targets:
            model.compile(target).save(destination / f"{target}.vmfb")
        if "error" not in description and not (case / "expected.npz").exists():
            np.savez(destination / "expected.npz", *model.evaluate(feeds).values())
    except netkiln.NetkilnError as error:
        shutil.rmtree(destination)
        return None if "error" in description else str(error)
    return None


def _inputs(description: dict[str, Any], feeds: dict[str, Any]) -> dict[str, Any]:
    return feeds | {
        name: netkiln.TensorSpec(shape, feeds[name].dtype) if name in feeds else shape
        for name, shape in description.get("shapes", {}).items()
    }


def _copy_runtime(destination: Path) -> None:
    package, caches = Path(netkiln.__file__).parent, shutil.ignore_patterns("__pycache__")
    for name in "support", "artifact", "runtime":
        shutil.copytree(package / name, destination / name, ignore=caches)
    shutil.copyfile(netkiln.__file__, destination / "__init__.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=_CASE)
    parser.add_argument("cases", type=Path, nargs="*", help="cases, or folders of cases")
    parser.add_argument("--target", required=True, action="append", help="may be repeated")
    parser.add_argument(
        "--benchmark",
        action="store_true",
        help="add networks to time beside PyTorch on a GPU; both machines need torchvision and "
        "transformers",
    )
    parser.add_argument("--out", "-o", type=Path, required=True, metavar="PACK.pyz")
    given = parser.parse_args()
    cases = sorted({f.parent for path in given.cases for f in path.absolute().rglob("case.json")})
    if not cases and not given.benchmark:
        parser.error("there is no case.json there")

    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        root = Path(scratch)
        folders = [root / "cases" / f"{n:04}-{case.name}" for n, case in enumerate(cases)]
        problems = [*filter(None, pool.map(partial(stage, targets=given.target), cases, folders))]
        packed = sum(map(Path.exists, folders))
        if given.benchmark:
            from gpu_artifacts import compile_networks  # it imports PyTorch

            compile_networks(root / "benchmark", given.target)
            for name in _BENCHMARK:
                shutil.copyfile(Path(__file__).with_name(name), root / name)
        _copy_runtime(root / "netkiln")
        shutil.copyfile(Path(__file__).with_name("pack_main.py"), root / "__main__.py")
        zipapp.create_archive(root, given.out, compressed=True)
    print(*problems, f"packed {packed} of {packed + len(problems)} cases", sep="\n")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()

"""Runs artifacts for Arm under QEMU, with IREE's own `iree-run-module`."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from netkiln.artifact.stock import stock_arguments
from netkiln.artifact.vmfb import read_record
from support import ROOT, needs

ARM_RUNTIME = ROOT / "build/aarch64/iree/_runtime_libs/iree-run-module"
# QEMU 7 has no Neoverse V1. Its largest core has the same extensions, beside those turned off.
CORES = {
    "aarch64": "cortex-a53",
    "raspberry-pi-4": "cortex-a72",
    "raspberry-pi-5": "cortex-a76",
    "graviton3": "max,sve=off,sme=off",
}


def emulator(target):
    """The command that stands for `iree-run-module` on such a machine."""
    needs(
        shutil.which("qemu-aarch64") and ARM_RUNTIME.exists(), "qemu-user, and `make arm-runtime`"
    )
    return ["qemu-aarch64", "-cpu", CORES[target], "-L", "/usr/aarch64-linux-gnu", str(ARM_RUNTIME)]


def emulated(artifact, feeds):
    record = read_record(artifact)
    signature = record.entry_points["main"]
    with tempfile.TemporaryDirectory() as name:
        artifact.save(path := (folder := Path(name)) / "model.vmfb")
        for number, array in enumerate(signature.arguments(feeds)):
            np.save(folder / f"input{number}", array)
        arguments = stock_arguments(path, record, "main", folder)
        subprocess.run([*emulator(record.target), *arguments], check=True)
        return {
            name: np.load(folder / f"output{number}.npy").view(spec.dtype)
            for number, (name, spec) in enumerate(signature.outputs.items())
        }

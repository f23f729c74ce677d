"""The tutorial's commands, as printed, with netkiln installed from a wheel outside the checkout."""

import os
import re
import subprocess
import venv
from importlib.metadata import version

import pytest

from emulation import emulator
from live_torch import import_torch
from support import ROOT
from wheels import WITHOUT_CHECKOUT, build_wheel


@pytest.mark.online
def test_the_tutorial(tmp_path):
    emulator("raspberry-pi-5")  # skips the test if there is none
    import_torch()
    page = (ROOT / "docs/tutorial.md").read_text("utf-8")
    venv.create(home := tmp_path / "venv", with_pip=True)
    (folder := tmp_path / "tutorial").mkdir()
    environment = WITHOUT_CHECKOUT | {"PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    def run(commands):
        options = {"cwd": folder, "env": environment, "encoding": "utf-8"}
        return subprocess.check_output(["bash", "-ec", commands], **options)

    # The PyTorch that is here already, so that no other build need be fetched.
    run(f"pip install '{build_wheel(tmp_path)}' torch=={version('torch').partition('+')[0]}")
    *at_desk, (_, on_board) = re.findall(r"```(\w+)\n(.*?)```", page, re.S)
    printed = ""
    for language, block in at_desk:
        if language == "python":
            (folder / block.split()[1]).write_text(block, "utf-8")
        else:
            printed += run(block)
    assert re.search(r"net\.vmfb: for raspberry-pi-5, 2\d\.\d MB; a run needs", printed)
    assert re.search("prints `(class .*?)`", page)[1] in printed.splitlines()

    (quantizing,) = (block for _, block in at_desk if block.startswith("netkiln quantize"))
    run(quantizing.replace("--target raspberry-pi-5", "--target cpu"))
    printed = run(on_board)
    assert re.search("The program prints `(.*?)`", page)[1] in printed.splitlines()
    assert "median" in printed
    assert "iree-base-compiler" not in run("board/venv/bin/pip list").replace("_", "-")

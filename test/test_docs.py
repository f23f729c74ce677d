"""The docs and the example stay true."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import netkiln
from generate_docs import DOCS, PAGES
from live_torch import import_torch
from support import DIGITS, ROOT, assert_same, tool


@pytest.mark.parametrize("page", PAGES)
def test_generated_page_is_current(page):
    assert (DOCS / page).read_text("utf-8") == PAGES[page](), "run `make docs`"


def test_readme_example_runs(tmp_path, monkeypatch):
    import_torch()
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search("```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1], names)
    assert_same(names["outputs"], {"output": names["module"](names["image"]).numpy(force=True)})


def test_the_walk_of_a_convolution_is_what_its_commands_print(tmp_path):
    page = (DOCS / "architecture.md").read_text("utf-8")
    model, commands = re.search(r"(<ir_version.*?)```.*?```sh\n(.*?)```", page, re.S).groups()
    (tmp_path / "conv.onnxtxt").write_text(model)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=environment, check=True)
    grouped = (tmp_path / "4.mlir").read_text().partition("kiln.group")[2]
    assert re.findall(r"kiln\.(\w+)", grouped)[:4] == ["conv", "add", "clamp", "yield"]
    emitted = (tmp_path / "5.mlir").read_text()
    for shown in "flow.dispatch @conv_3x3_0", ":12 = scf.for", "memref<9216xf32>, vector<8xf32>":
        assert shown in page and shown in emitted


def test_the_report_is_what_its_command_prints():
    page = (DOCS / "inspecting.md").read_text("utf-8")
    command, shown = re.search(r"```console\n\$ (.*?)\n(.*?)```", page, re.S).groups()
    assert tool(*command.split(), cwd=ROOT, check=True).stdout == shown


def test_the_demo_classifies_digits(tmp_path):
    netkiln.load(DIGITS).compile().save(tmp_path / "digits.vmfb")
    command = [sys.executable, DIGITS / "classify.py", tmp_path / "digits.vmfb"]
    accuracy = re.search("accuracy: ([0-9.]+)%", subprocess.check_output(command, text=True))
    assert float(accuracy[1]) > 95

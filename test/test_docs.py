"""The docs and the example stay true."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import netkiln
from generate_docs import DOCS, PAGES
from support import DIGITS, ROOT, tool

README = (ROOT / "README.md").read_text("utf-8")
WITH_COMMANDS = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


@pytest.mark.parametrize("page", PAGES)
def test_generated_page_is_current(page):
    assert (DOCS / page).read_text("utf-8") == PAGES[page](), "run `make docs`"


def test_the_readmes_first_screen_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = "g (float[n,3] image) => (float[n,3] y) { y = Neg(image) }"
    onnx.save(onnx.parser.parse_model(f'<opset_import: ["": 21]> {graph}'), "model.onnx")
    np.savez("in.npz", **(names := {"image": np.ones((2, 3), "f")}))
    commands, program, *_ = re.findall(r"```\w+\n(.*?)```", README, re.S)
    subprocess.run(["sh", "-ec", commands], env=WITH_COMMANDS, check=True)
    exec(program, names)
    with np.load("out.npz") as saved:
        assert saved["y"].tolist() == names["outputs"]["y"].tolist() == [[-1] * 3] * 2


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [*ROOT.glob("*.md"), *DOCS.glob("*.md"), *ROOT.glob("examples/*/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
            linked = page.parent / file if file else page
            assert linked.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", prose_of(linked), re.M) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]
            assert anchor in anchors, (page, file, anchor)


def prose_of(page):
    return re.sub("```.*?```", "", page.read_text("utf-8"), flags=re.S)


def test_the_walk_of_a_convolution_is_what_its_commands_print(tmp_path):
    page = (DOCS / "architecture.md").read_text("utf-8")
    model, commands = re.search(r"(<ir_version.*?)```.*?```sh\n(.*?)```", page, re.S).groups()
    (tmp_path / "conv.onnxtxt").write_text(model)
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=WITH_COMMANDS, check=True)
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

"""The docs and the example stay true."""

import re
import subprocess
import sys

import pytest

import netkiln
from generate_docs import DOCS, PAGES
from support import DIGITS, ROOT


@pytest.mark.parametrize("page", PAGES)
def test_generated_page_is_current(page):
    assert (DOCS / page).read_text("utf-8") == PAGES[page](), "run `make docs`"


def test_readme_example_runs(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search("```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1], names)
    assert names["outputs"]["probabilities"].sum() == pytest.approx(1)


def test_the_demo_classifies_digits(tmp_path):
    netkiln.load(DIGITS).compile().save(tmp_path / "digits.vmfb")
    command = [sys.executable, DIGITS / "classify.py", tmp_path / "digits.vmfb"]
    accuracy = re.search("accuracy: ([0-9.]+)%", subprocess.check_output(command, text=True))
    assert float(accuracy[1]) > 95

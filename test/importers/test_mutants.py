"""A slice of what mutants.py tries, in a process with caps on time and memory."""

import ast
import os

import pytest

import mutants
from support import SEED, tool


@pytest.mark.parametrize("format", mutants.FORMATS)
def test_a_damaged_model_loads_or_is_refused(format, tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    finished = tool("python", mutants.__file__, format, "60", str(SEED), env=environment)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert ast.literal_eval(finished.stdout).keys() >= {"model", "refused"}

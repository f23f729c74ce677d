"""FlexFlow's operators, against PyTorch's recorded results."""

import numpy as np
import pytest

import netkiln
from flexflow_cases import CASES, RECORDED
from netkiln.importers.flexflow.registry import HANDLERS
from netkiln.importers.flexflow.settings import KINDS
from support import ROOT, assert_same, runner, slow


@pytest.mark.parametrize(
    ("form", "path"),
    [("comma", "evaluator"), ("semicolon", "evaluator"), slow("semicolon", "kernels")],
)
@pytest.mark.parametrize("name", CASES)
def test_case(name, form, path, tmp_path):
    case, files = CASES[name], (tmp_path / "model.ff", tmp_path / "weights.npz")
    files[0].write_text(case.text(form))
    np.savez(files[1], **case.state_dict)
    model = netkiln.load(*files, inputs=case.feeds, overrides=case.overrides)
    with np.load(RECORDED) as recorded:
        expected = [recorded[key] for key in recorded if key.startswith(f"{name}.")]
    assert_same(runner(model, path)(case.feeds), dict(zip(model.outputs, expected, strict=True)))


def test_every_operator_has_a_case():
    text = "".join(case.text() for case in CASES.values())
    assert {op for op in HANDLERS if f"; {op}" not in text} == {
        "INIT_PARAM"
    }  # test_flexflow_loading


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "flexflow.md").read_text("utf-8")
    assert [setting for setting in KINDS if f"`{setting}`" not in page] == []

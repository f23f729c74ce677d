"""Recorded exports give PyTorch's results, as exported and in Core ATen."""

import numpy as np
import pytest

import netkiln
from export_archives import CASES, FORMS, archive, runs_of
from live_torch import import_torch
from netkiln.importers.export.signatures import signatures
from support import IMPORTER_PATHS, assert_same, runner


def check_runs(model, run, runs):
    for inputs, results in runs:
        actual = run(dict(zip(model.inputs, inputs, strict=True)))
        assert_same(actual, dict(zip(model.outputs, results, strict=True)))


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", [case for case in CASES if case != "state"])
def test_an_archive_gives_pytorchs_results(case, form, path, tmp_path):
    model = netkiln.load(archive(tmp_path, case, form))
    check_runs(model, runner(model, path), runs_of(case))


@pytest.mark.parametrize("form", FORMS)
def test_changed_buffers_are_state(form, tmp_path):
    model = netkiln.load(archive(tmp_path, "state", form))
    assert model.mlir().count("kiln.state") == 2  # the gain stays a constant
    session = netkiln.Session(model.compile())
    for _ in range(2):
        check_runs(model, session.run, runs_of("state"))
        session.reset()


@pytest.mark.parametrize("form", FORMS)
def test_control_flow_stays_control_flow(form, tmp_path):
    text = netkiln.load(archive(tmp_path, "flow", form)).mlir()
    assert (text.count('"kiln.if"'), text.count('"kiln.loop"')) == (1, 3)


def test_a_failed_assertion_fails_the_run(tmp_path):
    model = netkiln.load(archive(tmp_path, "flow"))
    with pytest.raises(netkiln.NetkilnError, match=r"assertion fails.*<= 50"):
        model.evaluate({"x": np.ones((2, 3), np.float32), "y": np.int64([51, 0])})


@pytest.mark.parametrize("form", FORMS)
def test_large_operators_become_fused_ops(form, tmp_path):
    text = netkiln.load(archive(tmp_path, "layers", form)).mlir("optimized")
    assert text.count("kiln.attention") == 2 and "kiln.layer_norm" in text


@pytest.mark.parametrize("form", FORMS)
def test_quantized_layers_become_integer_ops(form, tmp_path):
    text = netkiln.load(archive(tmp_path, "quantization", form)).mlir("optimized")
    assert "kiln.quantized_conv" in text and '"kiln.conv"' not in text


def test_a_weight_that_is_expanded_over_a_batch_is_stored_once(tmp_path):
    text = netkiln.load(archive(tmp_path, "composites"), outputs=["bmm"]).mlir()
    assert "tensor<6x9xf32>" in text and "tensor<2x6x9xf32>" not in text


def test_every_core_operator_is_known():
    torch = import_torch()
    names = (name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    parts = ((*name.removeprefix("aten::").split("."), "default") for name in names)
    operators = [getattr(getattr(torch.ops.aten, name), overload) for name, overload, *_ in parts]
    core = {str(operator) for operator in operators if torch.Tag.core in operator.tags}
    core -= {"aten.atan2.out"}  # exporting turns it into the plain form and a copy
    assert len(core) > 180 and not core - signatures().keys()


def test_the_signatures_are_those_of_the_handlers():
    import_torch()
    from record_signatures import table

    assert table().items() <= signatures().items(), "run tools/record_signatures.py"

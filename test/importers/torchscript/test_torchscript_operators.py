"""TorchScript's operators, against PyTorch: recorded for text, and live for archives."""

import importlib
import warnings

import numpy as np
import pytest

import netkiln
from support import ROOT, assert_same, needs, runner

with np.load(ROOT / "test" / "data" / "torchscript.npz") as file:
    RECORDED = dict(file)
NAMES = [key.removesuffix("/text") for key in RECORDED if key.endswith("/text")]
# A scripted function is no module, and so cannot be saved as one. These read attributes that are
# in no state_dict, and so need their archives.
MODULES = "recurrent-script", "transformer-script", "encoder-script", "block-script"
NEED_ARCHIVES = MODULES[:3]


def recorded(name, part):
    prefix = f"{name}/{part}/"
    return {key.removeprefix(prefix): x for key, x in RECORDED.items() if key.startswith(prefix)}


def check(model, path, inputs, results):
    actual = runner(model, path)(dict(zip(model.inputs, inputs, strict=True)))
    assert_same(actual, dict(zip(model.outputs, results, strict=True)))


@pytest.mark.parametrize("name", [name for name in NAMES if name not in NEED_ARCHIVES])
def test_text(name, tmp_path):
    files, inputs = (tmp_path / "graph.txt", tmp_path / "weights.npz"), recorded(name, "inputs")
    files[0].write_bytes(RECORDED[f"{name}/text"].item())
    np.savez(files[1], **recorded(name, "weights"))
    model = netkiln.load(*files, inputs=inputs)
    # Tracing and scripting give the same ops, so few are compiled twice.
    is_compiled = name.split("-")[0] in ("branches", "writes", "indexing", "block")
    path = "kernels" if is_compiled and name.endswith("script") else "evaluator"
    check(model, path, inputs.values(), recorded(name, "results").values())


def test_every_case_is_recorded():
    needs(importlib.util.find_spec("torch"), "torch")
    from torchscript_cases import CASES

    assert sorted(NAMES) == sorted(CASES), "run tools/record_torchscript.py"


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("name", [n for n in NAMES if n.endswith("trace") or n in MODULES])
def test_archive(name, is_frozen, tmp_path):
    needs(importlib.util.find_spec("torch"), "torch")
    import torch

    from torchscript_cases import build

    script, inputs, results = build(name)
    with warnings.catch_warnings(action="ignore"):
        (torch.jit.freeze(script.eval()) if is_frozen else script).save(tmp_path / "model.pt")
        schema = torch.jit.load(tmp_path / "model.pt").forward.schema
    names = [argument.name for argument in schema.arguments[1:]]
    keeps_shapes = name == "block-trace" and not is_frozen
    shapes = None if keeps_shapes else dict(zip(names, inputs, strict=True))
    model = netkiln.load(tmp_path / "model.pt", inputs=shapes)
    check(model, "evaluator", inputs, results)

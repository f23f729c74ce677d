"""Branches, loops, sizes and state that a run decides, against PyTorch."""

import importlib
import inspect
import re
import sys
import warnings

import numpy as np
import pytest

import netkiln
from live_torch import import_torch
from netkiln import NetkilnError
from netkiln.importers.torchscript.extensions import torchvision_declared
from support import ROOT, assert_same, runner, slow

SOURCE = (ROOT / "test" / "kit" / "torchscript_flow.py").read_text("utf-8")
SCRIPTS = [*re.findall(r"@script\ndef (\w+)", SOURCE), "packed"]
STATEFUL = re.findall(r"@stateful\nclass (\w+)", SOURCE)
COMPILED = (
    "arms_of_other_shapes",
    "loop_writes_through_views",
    "loop_appends",
    "packed",
    "nested_loops",
    "numbers_as_sizes",
)
LENGTHY = "long_loop", "long_loops_that_must_be_unrolled", "packed"
MATRICES = np.random.default_rng(0).normal(size=(6, 5, 3)).astype(np.float32)
FEEDS = [{"x": x, "n": np.array(n)} for n, x in enumerate(MATRICES)]


@pytest.fixture
def torch():
    with warnings.catch_warnings(action="ignore"), import_torch().no_grad():
        yield import_torch()


@pytest.fixture
def cases(torch):
    return importlib.import_module("torchscript_flow")


@pytest.fixture
def load(torch, tmp_path):
    def load_(original, **inputs):
        torch.jit.script(original).save(str(tmp_path / "model.pt"))
        return netkiln.load(tmp_path / "model.pt", inputs=inputs or FEEDS[0])

    return load_


def arrays(result):
    is_tuple = isinstance(result, tuple)
    return [x for item in result for x in arrays(item)] if is_tuple else [np.asarray(result)]


def check(torch, original, model, run, feeds, *numbers):
    expected = arrays(original(*map(torch.tensor, feeds.values()), *numbers))
    assert_same(run(feeds), dict(zip(model.outputs, expected, strict=True)))


@pytest.mark.parametrize(
    ("name", "path"),
    [
        *((slow if name in LENGTHY else pytest.param)(name, "evaluator") for name in SCRIPTS),
        *(slow(name, "kernels") for name in COMPILED),
    ],
)
def test_script(torch, cases, load, name, path):
    definition = cases.SCRIPTS[name]
    original = definition().eval() if inspect.isclass(definition) else definition
    model = load(original)
    run = runner(model, path)
    for feeds in FEEDS:
        check(torch, original, model, run, feeds)


@pytest.mark.slow
@pytest.mark.parametrize("name", STATEFUL)
def test_changed_attributes_are_state(torch, cases, load, name):
    originals = [cases.STATEFUL[name]().eval() for _ in range(2)]
    originals[1].load_state_dict(originals[0].state_dict())
    model = load(originals[0], x=(5, 3), rate=16)
    session = netkiln.Session(model.compile())
    for original in originals:
        for x in MATRICES:
            check(torch, original, model, session.run, {"x": x}, 16)
        session.reset()


@pytest.mark.parametrize("name", STATEFUL)
def test_the_evaluator_computes_a_first_run(torch, cases, load, name):
    original = cases.STATEFUL[name]().eval()
    model = load(original, x=(5, 3), rate=16)
    check(torch, original, model, model.evaluate, {"x": MATRICES[0]}, 16)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": (5, 3), "rate": 9}, r"raises ValueError: the rates are \[8, 16\]"),
        ({"x": (5, 3), "rate": 8.5}, "the int 'rate' cannot be 8.5"),
        ({"x": 3, "rate": 8}, "'x' is a Tensor; give its shape"),
        ({"x": (5, 3)}, "fix 'rate' at compile time"),
        ({"x": ("batch", 3), "rate": 8}, "needs a fixed size for 'batch'"),
    ],
)
def test_what_a_state_refuses(cases, load, inputs, message):
    with pytest.raises(NetkilnError, match=message):
        load(cases.Detector().eval(), **inputs)


def test_an_archive_needs_no_torchvision(torch, tmp_path):
    with torchvision_declared(torch):
        source = "def forward(x, s):\n  return torch.ops.torchvision.nms(x, s, 0.5)\n"
        torch.jit.CompilationUnit(source).forward.save(str(tmp_path / "model.pt"))
    if "torchvision" not in sys.modules:
        assert not torch._C._jit_get_schemas_for_operator("torchvision::nms")
    feeds = {
        "x": np.float32([[0, 0, 4, 4], [0, 0, 4, 5], [5, 5, 6, 6]]),
        "s": np.float32([1, 3, 2]),
    }
    outputs = netkiln.load(tmp_path / "model.pt", inputs=feeds).evaluate(feeds)
    assert_same(outputs, {"output": np.array([1, 2])})


def test_a_long_loop_stays_a_loop(cases, load):
    assert load(cases.long_loop).mlir().count("kiln.tanh") == 1


def test_a_loop_over_a_symbol(torch, load):
    def running_sums(x):
        total, sums = torch.zeros(3), []
        for row in x:
            total = total + row
            sums.append(total)
        return torch.stack(sums)

    model = load(running_sums, x=("time", 3))
    assert str(model.outputs["output"]) == "[time]x3xf32"
    for x in MATRICES[0], MATRICES[1, :2]:
        check(torch, running_sums, model, model.evaluate, {"x": x})


@pytest.mark.parametrize("path", ["evaluator", slow("kernels")])
def test_only_what_runs_can_fail(load, path):
    def fussy(x, n):
        steps = 0
        while bool(n > 3):
            steps += 1
            if steps > 9 and int(n) == 4:
                raise ValueError("it never ends")
            n = n if int(n) == 4 else n - 3
        return x[n + 4] if bool(n != 2) else x[0]

    run = runner(load(fussy), path)
    assert_same(run(FEEDS[5]), {"output": MATRICES[5, 0]})
    for n, message in (4, "raises ValueError: it never ends"), (1, "an index is out of range"):
        with pytest.raises(NetkilnError, match=message):
            run(FEEDS[n])


def test_writes_that_a_loop_cannot_follow_are_refused(torch, load):
    def appends_one_tensor(x, n):
        rows = [x]
        total = x * 1
        for _ in range(int(n)):
            total += 1
            rows.append(total)
        return torch.stack(rows)

    def writes_to_either(x, n):
        first, second = x * 1, x * 2
        target = first
        for _ in range(int(n)):
            x = x + second
            target.add_(1)
            target = second
        return x

    for function in appends_one_tensor, writes_to_either:
        with pytest.raises(NetkilnError, match="may or may not share memory"):
            load(function)

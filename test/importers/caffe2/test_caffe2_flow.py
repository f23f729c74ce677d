"""Control flow and sizes that depend on values: their symbols, cuts and refusals."""

import json

import numpy as np
import pytest

import netkiln
from caffe2_builder import Case
from caffe2_flow_cases import CASES, net, recurrent_network
from support import ROOT, assert_same


@pytest.mark.parametrize("family", ["proposals", "recurrent_networks"])
def test_batches_images_and_sequences_in_symbols(family, tmp_path):
    case = CASES[family]()
    symbolic = {
        "proposals": {"x0": ("n", 3, "h", "w"), "x1": ("n", 12, "h", "w"), "x2": ("n", 3)},
        "recurrent_networks": {"x0": ("steps", "n", 12), "x2": (1, "n", 3)},
    }
    model = netkiln.load(case.write(tmp_path), inputs=case.feeds | symbolic[family])
    with np.load(ROOT / f"test/data/caffe2/{family}.npz") as recorded:
        assert_same(model.evaluate(case.feeds), dict(recorded))


def test_the_advised_cut_is_outside_the_loop_and_is_not_overwritten(tmp_path):
    c = Case()
    early = c.op("Abs", c.x(2), out="early")
    c.op("Relu", c.op("Negative", early, out="y"), out="y")
    c.op("ConstantFill", out="step", shape=[2], value=1.0)
    body = net(("Add", "y step", "inner"), ("Python", "inner", "y"))
    c.op("While", c.feed(True), out="y", loop_net=body)
    with pytest.raises(netkiln.NetkilnError, match=r"(?s)Python x1.*outputs=\['early'\]"):
        netkiln.load(c.save(tmp_path, "y"), inputs=c.feeds)
    cut = netkiln.load(tmp_path, inputs=c.feeds, outputs=["early"])
    assert_same(cut.evaluate(c.feeds), {"early": abs(c.feeds["x0"])})


def test_no_cut_is_advised_before_the_first_operator(tmp_path):
    c = Case()
    c.expect("Python", c.x(2))
    with pytest.raises(netkiln.NetkilnError, match=r"Python 'Python_0_0'\)$"):
        netkiln.load(c.write(tmp_path), inputs=c.feeds)


def test_a_nested_net_needs_only_what_its_results_need(tmp_path):
    c = Case()
    x = c.x(2)
    arm = net(("Python", x, "unread"), ("Abs", x, "y"))
    c.op("If", c.feed(True), out="y", then_net=arm, else_net=net(("Copy", x, "y")))
    model = netkiln.load(c.save(tmp_path, "y"), inputs=c.feeds)
    assert_same(model.evaluate(c.feeds), {"y": abs(c.feeds[x])})


def _with_step(c, *operators):
    links = [("x", c.x(2, 1, 3), 0, 1), ("h", "hs", 0, 1), ("next", "hs", 1, 1)]
    recurrent_network(c, ("x0", {"hs": c.w(3)}), net(*operators), links, [("hs", 1)])


def _nesting(c, type, **nets):
    x = c.x(2)
    c.expect("Copy", c.op(type, c.feed(True), x, out="y", **{k: net(v) for k, v in nets.items()}))


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda c: _with_step(c, ("Add", "x h", "h"), ("Tanh", "h", "next")), "overwrites 'h'"),
        (lambda c: _with_step(c, ("Add", "x h", "sum")), "does not write the next row of 'hs'"),
        (
            lambda c: _nesting(c, "If", then_net=("Abs", "x0", "y"), else_net=("Size", "x0", "y")),
            "do not give it one type",
        ),
        (lambda c: _nesting(c, "While", loop_net=("Abs", "x0", "y")), "'y'.* has no value"),
    ],
)
def test_nested_nets_that_are_refused(define, message, tmp_path):
    define(c := Case())
    with pytest.raises(netkiln.NetkilnError, match=message):
        netkiln.load(c.write(tmp_path), inputs=c.feeds)


def test_seeded_int8_weights_keep_the_codes_spread(tmp_path):
    c = Case()
    x, shapes = c.codes(8, 64), {}
    for layer, scale in enumerate([3.0, 0.001, 0.1]):
        shapes |= {f"w{layer}": [64, 64], f"b{layer}": [64]}
        x = c.op("Int8FC", x, f"w{layer}", f"b{layer}", Y_scale=scale, Y_zero_point=128)
    (c.save(tmp_path, x) / "shapes.json").write_text(json.dumps({"weights": shapes}))
    codes = netkiln.load(tmp_path, netkiln.SEEDED, inputs=c.feeds).evaluate(c.feeds)[x]
    assert 40 < codes.std() < 90


def test_a_permutation_of_codes(tmp_path):
    c = Case()
    x = c.codes(3, 2)
    y = c.op("Int8BatchPermutation", x, c.feed([2, 0, 1], "int32"), engine="DNNLOWP")
    outputs = netkiln.load(c.save(tmp_path, x, y), inputs=c.feeds).evaluate(c.feeds)
    np.testing.assert_array_equal(outputs[y], outputs[x][[2, 0, 1]])

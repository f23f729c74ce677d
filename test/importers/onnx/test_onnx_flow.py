"""Branches, loops, sequences and sizes that depend on values, held to ONNX Runtime."""

import re

import numpy as np
import pytest

import netkiln
from onnx_models import model_of, normal, run_onnxruntime
from support import IMPORTER_PATHS, assert_same, runner, slow, tool

X = normal(6, 4)
STORED = {
    "zero": np.float32(0),
    "one": np.float32(1),
    "w": normal(4, 4) / 2,
    "yes": np.array(True),
    "first": np.int64([0]),
    "second": np.int64([1]),
    "rest": np.int64([-1]),
    "three": np.int64(3),
    "many": np.int64(500),
    "far": np.int64([2**63 - 1]),
}
# They select some rows, none and all.
RUNS = [
    {"x": x, "n": np.array(n, np.int64), "at": np.int64([at]), "flag": np.array(flag)}
    for x, n, at, flag in [(X, 3, 2, True), (-abs(X), 0, -9, False), (abs(X), 5, -2, True)]
]
ROWS = """
    sums = ReduceSum<keepdims = 0>(x, second)
    mask = Greater(sums, zero)
    rows = Compress<axis = 0>(x, mask)
"""


def loop(outputs, inputs, carried, results, body):
    """A body that does not write `more` never stops."""
    body += "" if "more =" in body else " more = Identity(go)"
    parameters = ", ".join(["int64 i", "bool go", *filter(None, [carried])])
    return f"{outputs} = Loop({inputs}) <body = g ({parameters}) => (more, {results}) {{{body}}}>"


def branch(outputs, condition, then, otherwise):
    """Each branch gives what its last node writes."""
    graphs = (
        f"g () => ({re.findall(r'([a-z]+) = [A-Z]', x)[-1]}) {{{x}}}" for x in (then, otherwise)
    )
    return "{} = If({}) <then_branch = {}, else_branch = {}>".format(outputs, condition, *graphs)


CASES = {
    "nonzero": "m = Greater(x, zero) p = NonZero(m) t = Transpose(p) y = GatherND(x, t) q = Neg(p)",
    "layer on rows": ROWS + "p = MatMul(rows, w) y = Softmax<axis = 0>(p) s = ReduceSum(p, first)",
    "selection of a selection": ROWS + "m = Less(rows, one) y = NonZero(m)",
    "best of the selected": ROWS
    + "s = Shape<end = 1>(rows) k = Min(s, second) y, i = TopK<axis = 0>(rows, k)",
    "many selections joined": " ".join(
        f"t{n} = Constant<value_float = {n / 4}>() m{n} = Greater(x, t{n}) p{n} = NonZero(m{n})"
        for n in range(6)
    )
    + " p = Concat<axis = 1>(p0, p1, p2, p3, p4, p5) y = CumSum(p, second)",
    "rows scattered back": ROWS
    + """p = NonZero(mask) t = Transpose(p) s = Shape(rows) i = Expand(t, s) u = Tanh(rows)
         y = ScatterElements(x, i, u) z = GatherElements(x, i)""",
    "unique": "r = Round(x) y, i, v, c = Unique(r) z, j, u, d = Unique<sorted = 0>(r)",
    "unique rows": "r = Sign(x) y, i, v, c = Unique<axis = 0>(r)",
    "ranges": """o = Squeeze(at) y = Range(o, n, three)
        f = Cast<to = 1>(n) m = Neg(one) z = Range(f, zero, m)""",
    "slices": """y = Slice(x, first, at) z = Slice(x, at, far, second)
        v = Slice(x, at, first, first, rest)""",
    "shapes": """k = Unsqueeze(n, first) s = Concat<axis = 0>(k, second, second) y = Expand(x, s)
        z = ConstantOfShape(s) r = Concat<axis = 0>(second, k) t = Tile(x, r)""",
    "reshape": """m = Mod(n, three) k = Add(m, second) s = Concat<axis = 0>(rest, k)
        y = Reshape(x, s) d = Sub(k, k) r = Concat<axis = 0>(d, rest) z = Reshape(x, r)""",
    "slice of nothing": """e = Slice(x, first, first) z = Sub(at, at) s = Concat<axis = 0>(z, z)
        a, b = Split(e, s)""",
    "pad": """k = Unsqueeze(n, first) m = Neg(second) p = Concat<axis = 0>(k, m, first, k)
        y = Pad(x, p)""",
    "branches of two shapes": branch("b", "flag", "a = Transpose(x)", "c = Concat<axis = 0>(x, x)")
    + " y = Softmax(b)",
    "selection in a branch": branch("y", "flag", ROWS, "c = Relu(x)"),
    "branch on a size": ROWS
    + "s = Size(rows) e = Less(s, three) "
    + branch("y", "e", "a = Identity(rows)", "l = Gather(rows, first) c = Mul(l, l)"),
    "counted loop": loop(
        "y, z", "n, yes, x", "s", "t, float[6, 4] u", "t = MatMul(s, w) u = Relu(t)"
    ),
    "short loop": loop(
        "y, z", "three, yes, x", "s", "t, u", "t = Concat<axis = 0>(s, s) u = Size(t)"
    ),
    "long loop": loop("y", "many, yes, x", "s", "t", "p = MatMul(s, w) t = Cos(p)"),
    "loop that stops": loop(
        "y, z",
        "many, flag, x",
        "s",
        "t, float[4] u",
        "t = Tanh(s) u = Gather(t, i) more = Less(i, three)",
    ),
    "growing and shrinking": loop(
        "y, z",
        "n, yes, x, x",
        "s, r",
        "t, u",
        "t = Concat<axis = 0>(s, r) u = Slice(r, second, far)",
    ),
    "nested stacks": """m = Add(n, three)
        y = Loop(m, "") <body = g (int64 i, bool go) => (more, z) {
        more = Identity(go) z = Loop(m, "") <body = h (int64 j, bool on) => (again, k) {
            again = Identity(on) k = Sub(i, j) }> }>""",
    "optional": "o = Optional(x) h = OptionalHasElement(o) y = OptionalGetElement(o)",
    "sequence mapped": """s = SequenceConstruct(x, w)
        t = SequenceMap(s, one) <body = g (float[?, 4] a, float b) => (float[?, 4] c) {
            c = Add(a, b) }>
        y = ConcatFromSequence<axis = 0>(t)""",
    "scan": """last, y = Scan(w, x) <num_scan_inputs = 1, scan_input_directions = [1],
        scan_output_axes = [-1], body = g (s, row) => (t, u) {t = Add(s, row) u = Tanh(t)}>""",
    "sequence built in a loop": "e = SequenceEmpty() m = Add(n, three) "
    + loop("l", "m, yes, e", "s", "t", "f = Cast<to = 1>(i) r = Mul(x, f) t = SequenceInsert(s, r)")
    + " y = ConcatFromSequence<axis = 1>(l) z = SequenceAt(l, n) c = SequenceLength(l)",
    "sequence edited": """s = SplitToSequence(x) e = SequenceErase(s, n) r = SequenceAt(s, three)
        t = SequenceInsert(e, r, n) y = ConcatFromSequence<axis = 2, new_axis = 1>(t)""",
    "ragged sequence": """s = SequenceConstruct(x, w) t = SequenceInsert(s, w, first)
        y = ConcatFromSequence<axis = 0>(t)""",
}


def load(folder, text, **options):
    model, feeds = model_of(18, text, RUNS[0], STORED)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return netkiln.load(folder / "model.onnx", **options), model, list(feeds)


def check(folder, name, path):
    loaded, model, inputs = load(folder, CASES[name])
    run = runner(loaded, path)
    for every in RUNS:
        feeds = {name: every[name] for name in inputs}
        assert_same(run(feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize("name", CASES)
def test_each_run_agrees_with_onnxruntime(tmp_path, name, path):
    check(tmp_path, name, path)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("layer on rows", "kernels"),
        ("growing and shrinking", "kernels"),
        *(slow(name, "linalg") for name in ("nonzero", "selection in a branch")),
        *(slow(name, "vulkan") for name in ("layer on rows", "loop that stops", "nested stacks")),
    ],
)
def test_compiled_code_measures_sizes(tmp_path, name, path):
    check(tmp_path, name, path)


@pytest.mark.parametrize("path", IMPORTER_PATHS)
def test_a_requirement_is_checked_only_in_the_branch_that_is_taken(tmp_path, path):
    text = ROWS + branch("y", "flag", "a = Add(rows, x)", "c = Relu(x)")
    run = runner(load(tmp_path, text)[0], path)
    assert_same(run({"x": X, "flag": False}), {"y": np.maximum(X, 0)})
    with pytest.raises(netkiln.NetkilnError, match=r"node 'a' \(Add\).*do not broadcast"):
        run({"x": X, "flag": True})
    assert_same(run({"x": abs(X), "flag": True}), {"y": 2 * abs(X)})


@pytest.mark.parametrize("path", IMPORTER_PATHS)
def test_a_requirement_is_checked_although_no_output_has_its_size(tmp_path, path):
    text = "k = Unsqueeze(n, first) s = Concat<axis = 0>(k, second) y = Expand(x, s)"
    run = runner(load(tmp_path, text)[0], path)
    assert_same(run({"x": X, "n": 6}), {"y": X})
    with pytest.raises(netkiln.NetkilnError, match="cannot expand"):
        run({"x": X, "n": 3})


def test_a_message_too_long_for_bytecode_keeps_both_ends(tmp_path):
    name = "a" * 70_000
    text = ROWS + f"{name} = Add(rows, x) y = Neg({name})"
    run = netkiln.Session(load(tmp_path, text)[0].compile()).run
    assert_same(run({"x": abs(X)}), {"y": -2 * abs(X)})
    with pytest.raises(netkiln.NetkilnError, match=r"^the model needs .*\(Add\).*do not broadcast"):
        run({"x": X})


def test_rows_of_different_shapes_are_not_stacked(tmp_path):
    body = (
        "k = Unsqueeze(i, first) m = Add(k, second) s = Concat<axis = 0>(m, rest) r = Reshape(x, s)"
    )
    model = load(tmp_path, loop("y", "n, yes", "", "r", body))[0]
    assert model.evaluate({"x": X, "n": 1})["y"].shape == (1, 1, 24)
    with pytest.raises(netkiln.NetkilnError, match="cannot join the stack"):
        model.evaluate({"x": X, "n": 2})


def test_a_measure_that_no_output_needs_is_not_taken(tmp_path):
    assert "kiln.measure" not in load(tmp_path, ROWS + "y = Shape<start = 1>(rows)")[0].mlir()


def test_positions_that_were_found_need_no_check(tmp_path):
    assert "kiln.check" not in load(tmp_path, CASES["nonzero"])[0].mlir()


def test_an_output_shows_the_bound_of_its_length(tmp_path):
    assert load(tmp_path, ROWS)[0].outputs["rows"].shape == (6, 4)


def test_measured_sizes_survive_printing_and_parsing(tmp_path):
    text = load(
        tmp_path, CASES["growing and shrinking"] + CASES["branch on a size"].replace("y =", "v =")
    )[0].mlir()
    parsed = tool("netkiln-opt", "-", input=text)
    assert parsed.stdout.strip() == text.strip(), parsed.stderr


def test_a_report_lists_each_node_of_a_body_once(tmp_path):
    load(tmp_path, CASES["loop that stops"])
    operators = [node.operator for node in netkiln.inspect(tmp_path / "model.onnx").nodes]
    assert operators == ["Tanh", "Gather", "Less", "Loop"]


def test_the_advice_to_cut_names_tensors_outside_the_loop(tmp_path):
    text = "a = Relu(x) " + loop("y", "n, yes, a", "s", "t", "p = Neg(s) t = Unheard(p)")
    with pytest.raises(netkiln.NetkilnError, match=r"(?s)Unheard x1,.*outputs=\['a'\]"):
        load(tmp_path, text)
    assert list(load(tmp_path, text, outputs=["a"])[0].outputs) == ["a"]


def test_no_cut_is_advised_where_nothing_comes_before(tmp_path):
    with pytest.raises(netkiln.NetkilnError) as refusal:
        load(tmp_path, "c = Neg(w) y = Unheard(x, c)")
    assert "cut" not in str(refusal.value).replace(str(tmp_path), "")

"""Symbols and tied state, as a user meets them."""

import json
import re

import numpy as np
import onnx
import onnx.parser
import pytest

import netkiln
from netkiln import NetkilnError, Session, TensorSpec
from netkiln.runtime.devices import find_gpus
from onnx_models import normal, run_onnxruntime
from support import EVERY_PATH, IMPORTER_PATHS, assert_same, needs, runner, session_for, slow, tool

STORED = {
    "w": normal(24, 24) / 5,
    "table": normal(40, 24),
    "filter": normal(24, 24, 3, 3) / 15,
    "lstm_w": normal(2, 64, 24) / 5,
    "lstm_r": normal(2, 64, 16) / 4,
}
INTS = "".join(
    f"{name} = Constant<value_ints = {values}>() "
    for name, values in {"zero": [0], "one": [1], "two": [2], "last": [-1], "end": [2**62]}.items()
)
DECODER = (
    "int64[1, tokens] ids, float[1, past, 24] past",
    """x = Gather(table, ids) k = MatMul(x, w) present = Concat<axis = 1>(past, k)
    keys = Transpose<perm = [0, 2, 1]>(present) scores = MatMul(x, keys) p = Softmax(scores)
    mixed = MatMul(p, present) head = Transpose(table) y = MatMul(mixed, head)""",
    "y, present",
)
CACHE = {"state": {"past": "present"}, "sizes": {"past": 8}}


@pytest.fixture
def save(tmp_path):
    def save(inputs, nodes, outputs="y"):
        header = '<ir_version: 10, opset_import: ["": 18]>'
        model = onnx.parser.parse_model(f"{header} g ({inputs}) => () {{{INTS} {nodes}}}")
        model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in outputs.split(", "))
        used = (name for name in STORED if re.search(rf"\b{name}\b", nodes))
        model.graph.initializer.extend(onnx.numpy_helper.from_array(STORED[n], n) for n in used)
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


ARITHMETIC = {
    "flatten": "s = Shape<end = 1>(x) to = Concat<axis = 0>(s, last) y = Reshape(x, to)",
    "second half": "n = Shape<start = 1, end = 2>(x) h = Div(n, two) y = Slice(x, h, end, one)",
    "start that may be negative": """n = Shape<start = 1, end = 2>(x) b = Shape<end = 1>(x)
        d = Sub(b, n) y = Slice(x, d, end, one)""",
    "scaled in floats": """n = Shape<start = 1, end = 2>(x) f = Cast<to = 1>(n)
        k = Constant<value_float = 0.75>() g = Mul(f, k) h = Floor(g) i = Cast<to = 7>(h)
        y = Slice(x, zero, i, one)""",
    "a size as a number": "n = Size(x) f = Cast<to = 1>(n) r = Sqrt(f) y = Div(x, r)",
    "resize": """s = Constant<value_floats = [1.0, 1.7, 1.0]>()
        y = Resize<mode = "linear">(x, , s)""",
    "last row": "i = Constant<value_int = -1>() y = Gather<axis = 1>(x, i)",
    "long running sum": """flat = Reshape(x, last) r = Constant<value_ints = [70]>()
        long = Tile(flat, r) y = CumSum(long, zero)""",
    "both directions": """t = Transpose<perm = [1, 0, 2]>(x)
        y = LSTM<hidden_size = 16, direction = "bidirectional">(t, lstm_w, lstm_r)""",
}


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize("nodes", ARITHMETIC.values(), ids=ARITHMETIC)
def test_one_import_serves_every_size(save, nodes, path):
    file = save("float[batch, length, 24] x", nodes)
    run = runner(netkiln.load(file), path)
    for shape in (1, 1), (2, 7), (9, 4), (3, 10):
        feeds = {"x": normal(*shape, 24)}
        assert_same(
            run(feeds),
            run_onnxruntime(onnx.load(file), feeds),
            atol=2e-3 if "Tile" in nodes else 1e-5,
        )


def test_shape_arithmetic_leaves_no_ops(save):
    model = netkiln.load(save("float[batch, length, 24] x", ARITHMETIC["flatten"]))
    assert re.findall(r'"kiln\.(\w+)"', model.mlir()) == ["reshape"]
    assert str(model.outputs["y"]) == "[batch]x[24 * length]xf32"


def test_a_size_without_a_name_gets_one(save):
    assert netkiln.load(save("float[?, 3] x", "y = Relu(x)")).inputs == {
        "x": TensorSpec(("x_0", 3))
    }


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[squeeze] y = Squeeze(x)", r"node 'squeeze'.*fixed size for 'n'.*--input"),
        ("[product] y = MatMul(x, w)", r"node 'product'.*unless 'n' is 24.*--input"),
    ],
)
def test_a_model_that_needs_a_fixed_size_says_where(save, nodes, message):
    with pytest.raises(NetkilnError, match=message):
        netkiln.load(save("float[2, n] x", nodes))


def test_kernels_and_fusions_stay_on(save):
    nodes = """c = Conv<pads = [1, 1, 1, 1]>(x, filter) r = Relu(c)
        p = MaxPool<kernel_shape = [2, 2]>(r)
        t = Transpose<perm = [0, 2, 3, 1]>(p) m = MatMul(t, w) g = Constant<value_float = 1.0>()
        n = LayerNormalization(m, g) k = Transpose<perm = [0, 1, 3, 2]>(n) s = MatMul(n, k)
        a = Softmax(s) y = MatMul(a, n)"""
    model = netkiln.load(save("float[batch, 24, h, w0] x", nodes))
    for target in "x86-64-v3", "aarch64", "cuda":
        text = model.mlir("kernels", target=target)
        called = set(re.findall(r"flow.dispatch @(\w+?)_\d+:", text))
        assert called >= {"max_pool", "matmul", "layer_norm", "attention"}
        assert called & {"conv_3x3", "winograd_output"} and '"reduction"' not in text


@pytest.mark.parametrize("steps", [200, "steps"])
def test_a_recurrent_layer_is_one_kernel(save, steps):
    model = netkiln.load(save(f"float[1, {steps}, 24] x", ARITHMETIC["both directions"]))
    assert model.mlir().count('"kiln.loop"') == 2
    assert model.mlir("kernels", target="x86-64-v3").count("flow.dispatch @recurrence") == 1


@pytest.fixture
def paired(save):
    nodes = "p = MaxPool<kernel_shape = [3]>(a) y = Concat<axis = 2>(p, b)"
    return save("float[pairs, 1, samples] a, float[pairs, 1, 2] b", nodes)


BAD_SIZES = [
    ((3, 5), 2, "'pairs' is 2 in input 'b', but 3 in input 'a'", "disagree on 'pairs'"),
    ((3, 2), 3, r"samples >= 3, but samples is 2 .*MaxPool", "samples >= 3"),
    ((9, 5), 9, "pairs <= 8, but pairs is 9", "pairs <= 8"),
]


def test_the_session_and_the_artifact_check_the_sizes(paired, tmp_path):
    model = netkiln.load(paired, sizes={"pairs": 8})
    model.compile().save(vmfb := tmp_path / "net.vmfb")
    for (pairs, samples), others, message, stock_message in BAD_SIZES:
        feeds = {"a": normal(pairs, 1, samples), "b": normal(others, 1, 2)}
        for run in model.evaluate, Session(vmfb).run:
            with pytest.raises(NetkilnError, match=message):
                run(feeds)
        inputs = (f"--input={TensorSpec.of(x)}=1" for x in feeds.values())
        stock = tool(
            "iree-run-module", f"--module={vmfb}", "--device=local-sync", "--function=main", *inputs
        )
        assert stock.returncode and stock_message in stock.stderr + stock.stdout


def decoded(file, chunks):
    """By ONNX Runtime, with the cache passed by hand."""
    past = np.zeros((1, 0, 24), np.float32)
    for ids in chunks:
        outputs = run_onnxruntime(onnx.load(file), {"ids": np.array([ids]), "past": past})
        past = outputs.pop("present")
        yield outputs


@pytest.mark.parametrize("path", EVERY_PATH[1:])
def test_a_cache_grows_and_survives_failed_runs(save, path):
    file, chunks = save(*DECODER), [[3, 1, 4], [1], [5, 9, 2, 6]]
    session = session_for(netkiln.load(file, **CACHE), path)
    assert (list(session.inputs), list(session.outputs)) == (["ids"], ["y"])
    for _ in range(2):
        for ids, expected in zip(chunks, decoded(file, chunks), strict=True):
            for wrong, message in ([0] * 9, r"past \+ tokens <= 8.*full"), ([40], "out of range"):
                with pytest.raises(NetkilnError, match=message):
                    session.run({"ids": [wrong]})
            assert_same(session.run({"ids": [ids]}), expected, atol=1e-4)
        session.reset()


@pytest.mark.slow
def test_a_cache_is_written_in_place(save, tmp_path):
    text = netkiln.load(save(*DECODER), state={"past": "present"}, sizes={"past": 1000}).mlir(
        "kernels"
    )
    flags = "--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"
    stream = tool("iree-compile", "-", *flags, "--compile-to=stream", input=text).stdout
    main = stream[stream.index("@main(") :]
    assert "stream.cmd.dispatch @attention" in main and "resource<variable>" in main
    assert not re.search(r"(cmd.copy|alloca).*resource<variable>", main)


@pytest.mark.parametrize("options", [{}, {"tuned": False}, {"target": "cuda"}])
def test_tied_embeddings_are_stored_once(save, options):
    text = netkiln.load(save(*DECODER), **CACHE).mlir("kernels", **options)
    assert len(set(re.findall(r"dense_resource<(\w+)>", text))) == 2  # the table, and w


@pytest.mark.parametrize("path", [slow(path) for path in ("kernels", "vulkan")])
def test_the_first_run_gives_a_state_its_batch(save, path):
    file = save(
        "float[batch, 2] x, float[batch, 2] total_in",
        "total_out = Add(x, total_in) y = Neg(total_out)",
        "total_out, y",
    )
    session = session_for(netkiln.load(file, state={"*_in": "*_out"}), path)
    for batch in 3, 1:
        x = normal(batch, 2)
        assert_same(session.run({"x": x}), {"y": -x})
        with pytest.raises(
            NetkilnError, match=f"'batch' is 2 in input 'x', but {batch} in the state"
        ):
            session.run({"x": normal(2, 2)})
        assert_same(session.run({"x": x}), {"y": -2 * x})
        session.reset()


@pytest.mark.slow
def test_a_window_of_the_last_rows_needs_no_bound(save):
    nodes = """y = Concat<axis = 0>(kept, x) few = Constant<value_ints = [-3]>()
        next = Slice(y, few, end, zero)"""
    model = netkiln.load(
        save("float[n] x, float[m] kept", nodes, "y, next"), state={"kept": "next"}
    )
    session = Session(model.compile())
    seen = [session.run({"x": x})["y"].tolist() for x in ([1, 2], [3, 4], [5])]
    assert seen == [[1, 2], [1, 2, 3, 4], [2, 3, 4, 5]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": {"past": "present"}}, r"grows along 'past'; bound it.*--size past="),
        ({"state": {"past": "keys"}}, "names the output 'keys'"),
        ({"state": {"cache": "present"}}, "names the input 'cache'"),
        ({"state": {"ids": "y"}}, "the state 'ids' is .* and cannot become"),
        ({"state": ["past"]}, "state must be a dict"),
        ({"sizes": {"length": 4}}, "'length', but the symbols are 'past', 'tokens'"),
        ({"sizes": {"past": -1}}, "the bound of 'past' must be a whole number"),
        ({"inputs": [{"ids": (1, "n")}, {"ids": (1, 2)}]}, "no size can be a symbol"),
    ],
)
def test_wrong_options_are_refused(save, options, message):
    with pytest.raises(NetkilnError, match=message):
        netkiln.load(save(*DECODER), **options)


def test_a_report_is_in_symbols(save):
    report = netkiln.inspect(save("float[batch, 24] x", "y = MatMul(x, w)"), sizes={"batch": 4})
    fields = json.loads(report.to_json())
    assert fields["outputs"]["y"]["shape"] == ["batch", 24]
    assert (fields["multiply_adds"], fields["requirements"]) == ("576 * batch", ["batch <= 4"])


@pytest.mark.slow
def test_the_commands_take_sizes(save, tmp_path):
    file, vmfb, tied = (
        save(*DECODER),
        tmp_path / "net.vmfb",
        ["--state", "past=present", "--size", "past=8"],
    )
    compiled = tool("netkiln", "compile", file, *tied, "-o", vmfb).stdout
    assert "input 'ids': 1x[tokens]xi64" in compiled and "past + tokens <= 8" in compiled
    assert "--size tokens=1" in tool("netkiln", "bench", vmfb).stderr
    timed = tool(
        "netkiln", "bench", vmfb, "--size", "tokens=2", "--size", "tokens=7", "--seconds", ".05"
    )
    assert re.findall(r"(1x\d)xi64: median", timed.stdout) == ["1x2", "1x7"]
    assert "'y' agrees" in tool("netkiln", "verify", file, *tied, "--size", "tokens=3").stdout


@pytest.mark.slow
def test_lavapipe_refuses_a_size_at_which_it_would_cut_a_loop_short(save):
    gpus = find_gpus("vulkan")
    needs(gpus and "llvmpipe" in gpus[0].name, "lavapipe")
    run = runner(netkiln.load(save("int32[n] x", "z = ReduceSum(x)", "z")), "vulkan")
    assert run({"x": np.ones(1000, np.int32)})["z"] == 1000
    with pytest.raises(NetkilnError, match=r"n is 70000.*loops-of-65535-steps"):
        run({"x": np.ones(70_000, np.int32)})
    text = "f = Constant<value_int = 1>() r = Expand(f, n) z = ReduceSum(r)"
    run = runner(netkiln.load(save("int64[1] n", text, "z")), "vulkan")
    assert run({"n": [1000]})["z"] == 1000
    with pytest.raises(NetkilnError, match=r"depends on values.*loops-of-65535-steps"):
        run({"n": [70_000]})


def test_a_tract_graph_computes_with_the_symbol_that_it_is_given(tmp_path):
    (tmp_path / "graph.nnef").write_text("""version 1.0; extension tract_symbol S;
        graph g(x) -> (y) {
            x = external<scalar>(shape = [S, 4]);
            y = reshape(x, shape = [(S + 1) * 2 - 2, 4 / 2]);
        }""")
    model = netkiln.load(tmp_path, inputs={"x": ("frames", 4)})
    assert model.outputs["y"].shape == ("2 * frames", 2)


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize("ends", ["last, end", "zero, one"])
def test_a_slice_of_one_row_broadcasts(save, ends, path):
    file = save("float[b, t, 24] x", f"row = Slice(x, {ends}, one) y = Sub(x, row)")
    run = runner(netkiln.load(file), path)
    for feeds in {"x": normal(2, 5, 24)}, {"x": normal(1, 1, 24)}:
        assert_same(run(feeds), run_onnxruntime(onnx.load(file), feeds))


@pytest.mark.slow
@pytest.mark.parametrize("type", ["float", "float16"])
def test_a_state_takes_the_unnamed_batch_that_it_must_equal(save, type):
    file = save(
        f"{type}[?, 2] x, {type}[?, 2] kept", "next = Add(x, kept) y = Neg(next)", "y, next"
    )
    session = Session(netkiln.load(file, state={"kept": "next"}).compile())
    totals = [session.run({"x": [[1, 2]] * 3})["y"].tolist() for _ in range(2)]
    assert totals == [[[-1, -2]] * 3, [[-2, -4]] * 3]


def test_arithmetic_on_sizes_that_would_wrap_is_refused(save):
    nodes = (
        "s = Size(x) n = Cast<to = 6>(s) k = Constant<value = int32 {1000000007}>() y = Mul(n, k)"
    )
    model = netkiln.load(save("float[?, x_0] x", nodes))
    assert model.evaluate({"x": normal(2, 1)})["y"] == 2000000014
    with pytest.raises(NetkilnError, match="overflows int32"):
        model.evaluate({"x": normal(3, 1)})


@pytest.mark.parametrize(("rows", "extra"), [("1", 0), ("3", 0), ("n", 0), ("n", 1)])
def test_a_cache_has_room_for_its_whole_bound(rows, extra):
    joined = "new = Concat<axis = 0>(x, row)" if extra else "new = Identity(x)"
    header = f'<ir_version: 10, opset_import: ["": 18]> g (float[{rows}, 2] x, float[t, 2] past)'
    body = f"""row = Constant<value = float[1, 2] {{5, 5}}>() {joined}
        present = Concat<axis = 0>(past, new) y = ReduceSum(present)"""
    proto = onnx.parser.parse_model(f"{header} => (float[1, 1] y, float[m, 2] present) {{{body}}}")
    model = netkiln.load(proto, state={"past": "present"}, sizes={"t": 12})
    assert re.search(r"@main\(.*tensor<12x2xf32>", model.mlir("optimized"))

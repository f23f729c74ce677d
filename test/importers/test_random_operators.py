"""Random operators: their distributions, and the series of runs that a seed gives."""

import numpy as np
import onnx
import pytest

import netkiln
from live_torch import import_torch, traced
from netkiln import NetkilnError, Session
from onnx_models import model_of
from support import IMPORTER_PATHS, assert_same, runner, session_for, tool

N = 20_000
X = {"x": np.zeros(N, np.float32)}


def load(folder, text, feeds=X, stored=None, **options):
    proto, _ = model_of(22, text, feeds, stored)
    for value in proto.graph.input if "inputs" in options else ():
        value.type.tensor_type.ClearField("shape")
    onnx.save(proto, folder / "model.onnx")
    return netkiln.load(folder / "model.onnx", **options)


def assert_independent(draws):
    """Also of their own and each other's neighbours."""
    rows = [np.roll(x.astype(float), shift) for x in draws for shift in (0, 1)]
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 5 / np.sqrt(N)


def assert_distributed_alike(actual, expected):
    """Kolmogorov and Smirnov's test, which a right sampler fails once in 100,000 times."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    points = np.union1d(actual, expected)
    first, second = (np.searchsorted(np.sort(x.ravel()), points) for x in (actual, expected))
    assert np.abs(first - second).max() < 3.5 * np.sqrt(actual.size)


WEIGHTS = np.float32([0.1, 0, 0.6, 0.3])
ONNX = {
    f"RandomUniform<shape = [{N}], low = -2.0>()": lambda r: r.uniform(-2, 1, N).astype("f"),
    "RandomUniformLike<dtype = 10>(x)": lambda r: r.random(N).astype(np.float16),
    "RandomUniformLike<dtype = 11>(x)": lambda r: r.random(N),
    f"RandomNormal<shape = [{N}], dtype = 11>()": lambda r: r.standard_normal(N),
    "RandomNormalLike<mean = 1.0, scale = 3.0>(x)": lambda r: r.normal(1, 3, N).astype("f"),
    "Bernoulli<dtype = 9>(p)": lambda r: r.random(N) < 0.2,
    f"Multinomial<sample_size = {N}>(logits)": lambda r: r.choice(4, (1, N), p=WEIGHTS).astype("i"),
}  # fmt: skip


@pytest.mark.parametrize("node", ONNX)
def test_onnx_distribution(node, tmp_path):
    with np.errstate(divide="ignore"):
        stored = {"p": np.full(N, 0.2, "f"), "logits": np.log(WEIGHTS[None]) + 500}
    model = load(tmp_path, f"y = {node}", stored=stored)
    y = model.evaluate({name: X[name] for name in model.inputs})["y"]
    assert_distributed_alike(y, ONNX[node](np.random.default_rng(0)))


@pytest.mark.slow
def test_torch_distributions(tmp_path):
    torch = import_torch()

    def draws(x, weights):
        return (
            torch.rand(x.shape),
            torch.randn(x.shape, dtype=torch.float64),
            torch.rand_like(x, dtype=torch.float16),
            torch.randn_like(x),
            torch.randint(7, x.shape),
            torch.randint(-3, 2**40, x.shape),
            torch.randint_like(x, 5),
            torch.randint_like(x, 2, 5, dtype=torch.int32),
            torch.randperm(N),
            torch.bernoulli(x + 0.3),
            torch.bernoulli(x, 0.8),
            x.clone().bernoulli_(x + 0.6),
            x.clone().uniform_(-2, 1),
            x.clone().normal_(4, 0.5),
            x.clone().exponential_(3),
            torch.normal(x + 2, 3.0),
            torch.normal(1.0, x + 2),
            torch.normal(1.0, 2.0, x.shape),
            torch.multinomial(weights, N, replacement=True),
            *torch.multinomial(weights.expand(N, 4), 2).unbind(1),
        )

    torch.manual_seed(0)
    model, feeds, expected = traced(draws, tmp_path, X["x"], 3 * WEIGHTS)
    actual = model.evaluate(feeds)
    for name, drawn in actual.items():
        assert_distributed_alike(drawn, expected[name])
    *others, first, second = actual.values()
    assert_independent([*others, first])
    assert (first != second).all()
    with pytest.raises(NetkilnError, match="a weight is negative"):
        model.evaluate(dict(zip(feeds, [X["x"], -WEIGHTS], strict=True)))


def test_a_seed_gives_one_series_of_runs(tmp_path):
    text = "a = RandomNormalLike(x) b = RandomNormalLike(x) c = RandomUniformLike(x)"
    model = load(tmp_path, text, inputs={"x": ["n"]})
    model.compile().save(vmfb := tmp_path / "model.vmfb")
    sessions = Session(vmfb), Session(vmfb, seed=1), Session(vmfb, seed=2**64 - 1)
    series = [[session.run(X) for _ in range(2)] for session in sessions]
    assert_independent([x for runs in series for run in runs for x in run.values()])
    assert_same(series[0][0], model.evaluate(X))
    sessions[1].reset()
    for session in sessions[1], Session(vmfb, seed=1):
        for run in series[1]:
            assert_same(session.run(X), run, 0, 0)

    np.save(x := tmp_path / "x.npy", X["x"])
    tool("netkiln", "run", vmfb, f"--input=x={x}", "--seed=1", "-o", tmp_path / "y.npz", check=True)
    assert_same(dict(np.load(tmp_path / "y.npz")), series[1][0], 0, 0)
    outputs = [f"--output=@{tmp_path / name}.npy" for name in "abc"]
    stock = f"--module={vmfb}", "--function=main", f"--input=@{x}", *outputs
    tool("iree-run-module", *stock, check=True)
    assert_same({name: np.load(tmp_path / f"{name}.npy") for name in "abc"}, series[0][0], 0, 0)
    with pytest.raises(NetkilnError, match="seed must be a whole number"):
        Session(vmfb, seed=-1)


def test_a_node_draws_the_same_wherever_the_model_is_cut(tmp_path):
    text = "a = RandomNormalLike(x) b = RandomNormalLike(x)"
    whole, part = (load(tmp_path, text, outputs=cut).evaluate(X) for cut in (None, ["b"]))
    assert_same(part, {"b": whole["b"]}, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["kernels", "vulkan"])
def test_with_tied_state_and_a_run_that_fails(path, tmp_path):
    text = "a = RandomNormalLike(x) next = Add(x, a) y = Gather(next, i) z = Identity(next)"
    feeds = {"i": np.arange(N)}
    model = load(tmp_path, text, X | feeds, state={"x": "z"})
    run = (session := session_for(model, path)).run
    first, second = run(feeds)["y"], run(feeds)["y"]
    assert_same({"y": first}, model.evaluate(feeds), atol=1e-4)
    assert_independent([first, second - first])
    session.reset()
    with pytest.raises(NetkilnError, match="out of range"):
        run({"i": feeds["i"] + 1})
    np.testing.assert_array_equal([run(feeds)["y"], run(feeds)["y"]], [first, second])


@pytest.mark.slow
def test_several_shapes_share_the_series(tmp_path):
    model = load(tmp_path, "y = RandomUniformLike(x)", inputs=[{"x": [N]}, {"x": [N + 1]}])
    session = Session(model.compile())
    assert_independent([session.run({"x": np.zeros(n, "f")})["y"][:N] for n in (N, N + 1, N)])


def test_a_nodes_own_seed_names_its_stream(tmp_path):
    nodes = (f"{y} = RandomNormalLike<seed = {n}.0>(x)" for y, n in zip("abc", "112", strict=True))
    a, b, c = load(tmp_path, " ".join(nodes)).evaluate(X).values()
    np.testing.assert_array_equal(a, b)
    assert_independent([a, c])


@pytest.mark.parametrize("path", IMPORTER_PATHS)
def test_each_step_of_nested_loops_draws_anew(path, tmp_path):
    text = f"""<ir_version: 10, opset_import: ["": 22]>
    g (bool c) => (float[?, ?, {N}] y) {{
        n = Constant<value = int64 {{2}}>()
        y = Loop<body = outer (int64 i, bool a) => (bool a2, float[?, {N}] rows) {{
            a2 = Identity(a)
            rows = Loop<body = inner (int64 j, bool b) => (bool b2, float[{N}] row) {{
                b2 = Identity(b)
                row = If<
                    then_branch = t () => (float[{N}] u) {{ u = RandomUniform<shape = [{N}]>() }},
                    else_branch = e () => (float[{N}] v) {{ v = RandomNormal<shape = [{N}]>() }}
                >(c)
            }}>(n, "")
        }}>(n, "")
    }}"""
    (tmp_path / "model.onnxtxt").write_text(text)
    model, feeds = netkiln.load(tmp_path / "model.onnxtxt"), {"c": False}
    actual = runner(model, path)(feeds)
    assert_independent(actual["y"].reshape(4, N))
    assert_same(actual, model.evaluate(feeds))


def test_a_random_number_is_not_known_while_compiling(tmp_path):
    text = (
        "u = RandomUniform<shape = [1], high = 1e6>() n = Cast<to = 7>(u) y = Range(zero, n, one)"
    )
    model = load(tmp_path, text, stored={"zero": 0, "one": 1})
    assert model.outputs["y"].has_symbols

"""Each kernel against the evaluator, on seeded shapes and at each vector width."""

import io
import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

import netkiln
from netkiln.artifact.notes import read_notes
from netkiln.artifact.record import LOCAL_MEMORY
from netkiln.dialect import Window, ops
from netkiln.pipelines import Options, compile_program
from netkiln.pipelines.cpu import launch
from netkiln.pipelines.vector_units import AVX2, AVX512
from onnx_models import model_of
from random_boxes import RandomBoxes
from random_layers import CODES, RandomLayers, convolve
from support import SEED, assert_same, build_model, slow
from vector_units import HOST, UNITS, check

# By name: what is drawn, how many of each, and the kernels that this must reach.
FLOATS = {
    "direct": (["conv", "matmul", "conv_transpose", "stem"], 5, "conv matmul narrow"),
    "channelwise": (
        ["depthwise", "pool", "normalized", "summed"],
        4,
        "depthwise _pool layer_norm softmax column_sum",
    ),
    "winograd": (["winograd"], 4, "winograd_input winograd_output"),
    "fused_winograd": (["fused_winograd"], 5, r"winograd_\d"),
    "movements": (["copied", "stacked", "resampled"], 5, "copy gather"),
    "norms": (
        ["group_normalized", "rms_normalized", "rows_reduced", "columns_reduced"],
        4,
        "norm_moments norm_statistics group_norm rms_norm row_ column_softmax",
    ),
    "ranking": (["ranked", "arg_max"], 5, "top_k column_arg_max"),
    "detection": (["suppressed", "aligned"], 6, "non_max_suppression roi_align"),
    "thin": (["few_outputs", "few_rows"], 5, "matmul"),
    "fused": (
        ["epilogue", "joined", "shuffled", "viewed", "expanded"],
        2,
        "map pointwise_depthwise",
    ),
    "attention": (["attention"], 5, "attention"),
}
SLOW = "winograd", "norms", "ranking", "detection", "thin"


@pytest.mark.parametrize("unit", ["avx2", slow("avx512"), slow("neon")])
@pytest.mark.parametrize("family", [slow(x) if x in SLOW else x for x in FLOATS])
def test_floats(family, unit, monkeypatch):
    kinds, count, expected = FLOATS[family]
    drawn = RandomBoxes(SEED + UNITS[unit].lanes)
    kernels = check(drawn.model(kinds, count), drawn.feeds, UNITS[unit], monkeypatch)
    assert [name for name in expected.split() if not re.search(name, kernels)] == []


@pytest.mark.parametrize("unit", ["avx2", *map(slow, list(UNITS)[1:-1])])
def test_codes(unit, monkeypatch):
    drawn = RandomLayers(SEED + list(UNITS).index(unit))
    kernels = check(drawn.model(CODES, 2), drawn.feeds, UNITS[unit], monkeypatch)
    assert [name for name in ("matmul", "winograd", "pointwise_") if name not in kernels] == []


@pytest.mark.parametrize(
    ("taps", "stride", "channels", "unit"),
    [(3, 1, 150, "avx2"), slow(3, 2, 64, "avx512"), slow(5, 1, 40, "neon")],
)
def test_winograd_keeps_an_odd_pixel_to_its_windows(taps, stride, channels, unit):
    drawn, pads = RandomLayers(0), (taps // 2,) * 2
    filter = drawn.filter(taps, taps, channels, 136)
    window, shape = Window((taps, taps), (stride, stride), (), pads, pads), (1, 57, 55, channels)
    x = np.random.default_rng(0).standard_normal(shape, "f")
    model = build_model({"x": x}, lambda b, x: [convolve(b, x, b.constant(filter), window)])
    artifact = compile_program(model._program, Options(replace(HOST, vectors=UNITS[unit])))
    assert "winograd" in " ".join(read_notes(io.BytesIO(artifact._vmfb)))
    assert len(artifact._vmfb) < 1.2 * filter.nbytes + 50_000

    odd = x.copy()
    for at, pixel in enumerate([np.nan, np.inf, -np.inf, 1e3, -1e6, 1e30, 3e37]):
        odd[0, 8 * at, 9 * at, -1 - 5 * at] = pixel
    session, direct = (netkiln.Session(a) for a in (artifact, model.compile(winograd=False)))
    for feeds in {"x": odd}, {"x": odd * np.float32(1e-20)}, {"x": np.where(odd == x, 0, odd)}:
        scale = np.nanmedian(np.abs(feeds["x"]))
        for run in session.run, direct.run:
            assert_same(run(feeds), model.evaluate(feeds), rtol=1e-5, atol=1e-4 * scale)


def test_a_block_of_tiles_fits_in_a_workers_memory(tmp_path, monkeypatch):
    """With a batch in symbols, the last block also takes the tiles that remain."""
    drawn, unit = RandomLayers(0), AVX512._replace(cache_bytes=LOCAL_MEMORY, byte_cost=0.2)
    feeds = {"x": np.random.default_rng(0).standard_normal((3, 64, 56, 56), "f")}
    stored = {"w": drawn.filter(3, 3, 64, 128).transpose(3, 2, 0, 1)}
    graph, _ = model_of(18, "y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)", feeds, stored)
    graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(graph, file := tmp_path / "conv.onnx")
    assert re.search(r"winograd_\d", check(netkiln.load(file), feeds, unit, monkeypatch))

    monkeypatch.setattr(launch, "LOCAL_MEMORY", LOCAL_MEMORY // 4)
    with pytest.raises(netkiln.NetkilnError, match="needs more memory than a thread has"):
        check(netkiln.load(file), feeds, unit, monkeypatch)


@pytest.mark.parametrize("kind", ["joined", "shuffled", "viewed", "stem"])
def test_nothing_is_moved_by_an_op_of_its_own(kind):
    drawn = RandomLayers(3)
    drawn.weights = drawn.array
    text = drawn.model([kind], 1).mlir("kernels", target="x86-64-v3")
    before_last_kernel = text[text.index("@main") : text.rindex("flow.dispatch")]
    assert not re.search("linalg.generic|tensor.concat|tensor.pad", before_last_kernel)


def test_the_functions_of_an_epilogue_are_accurate_to_the_ends_of_their_range():
    edges = [np.nan, np.inf, -np.inf, 0, -1e4, 1e4, -1e30, 88.7, 88.8]
    x = np.float32([*edges, *np.linspace(-86, 88, 2000), *np.linspace(-7, 7, 2000)])[:, None]

    def define(b, x):
        functions = ops.Exp, ops.Gelu, lambda y: ops.Gelu(y, tanh=True)
        return [
            b.emit(f(b.matmul(x, b.constant(np.ones((1, n)), "f"))))
            for n, f in enumerate(functions, 1)
        ]

    model = build_model({"x": x}, define)
    actual = netkiln.Session(compile_program(model._program, Options(replace(HOST, vectors=AVX2))))
    results, expected = actual.run({"x": x}), model.evaluate({"x": x})
    np.testing.assert_allclose(results.pop("y0"), expected.pop("y0"), rtol=4e-7)
    assert_same(results, expected, rtol=1e-6, atol=1e-6)

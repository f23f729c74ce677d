"""Each GPU kernel against the evaluator, on seeded shapes and tilings. lavapipe needs no GPU."""

import functools
import io
import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

import netkiln
from netkiln.artifact.notes import read_notes
from netkiln.dialect import Window, ops
from netkiln.pipelines import Options, Target, compile_program
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.register import F32, I16, I32
from netkiln.pipelines.emit.symbols import entry_block
from netkiln.pipelines.gpu import costs, tensor_cores
from netkiln.pipelines.gpu.dots import Dot
from netkiln.pipelines.gpu.gemm import Product
from netkiln.pipelines.gpu.selection import products
from netkiln.pipelines.gpu.tiling import Tiling
from netkiln.pipelines.gpu.tuning import Choice, choices_for
from netkiln.pipelines.gpu.workgroup import Shared, barrier, thread_id
from netkiln.pipelines.targets import DESKTOP
from netkiln.runtime.devices import find_gpus
from netkiln.support.sizes import evaluated
from ptx_report import inner_loop, kernels_of
from random_layers import RandomLayers, convolve
from support import SEED, assert_same, build_model, needs, slow

TARGETS = {
    "portable": Target.named("vulkan"),
    # CUDA's tiles, as far as lavapipe has the shared memory.
    "large": replace(Target.named("vulkan:desktop"), gpu=DESKTOP._replace(has_tensor_cores=True)),
    "cuda": Target.named("cuda"),
}
OTHER_TARGETS = [slow("large"), *["cuda"] * bool(find_gpus("cuda"))]

# By name: what is drawn, how many of each, and the kernels that this must reach.
FAMILIES = {
    "products": (["conv", "matmul", "conv_transpose", "stem"], 2, "conv matmul"),
    "pixels": (["depthwise", "pool", "quantized_pool"], 3, "depthwise _pool"),
    "lines": (["normalized", "summed", "reduced"], 4, "layer_norm softmax reduce_"),
    "fused": (["epilogue", "joined", "shuffled", "viewed"], 1, "map"),
    "attention": (["attention"], 3, "attention"),
    "codes": (["requantized", "quantized_conv", "quantized_matmul"], 2, "conv matmul"),
}


@pytest.fixture
def gpu():
    needs(find_gpus("vulkan"), "a Vulkan device, such as that of Debian's mesa-vulkan-drivers")


def check(model, feeds, target="portable", precision="f32"):
    """Returns the names of the dispatches."""
    artifact = compile_program(model._program, Options(TARGETS[target], precision=precision))
    assert_same(netkiln.Session(artifact).run(feeds), model.evaluate(feeds), atol=1e-4)
    return " ".join(read_notes(io.BytesIO(artifact._vmfb)))


@pytest.mark.parametrize("target", ["portable", *OTHER_TARGETS])
@pytest.mark.parametrize("family", FAMILIES)
def test_kernels(family, target, gpu):
    kinds, count, expected = FAMILIES[family]
    drawn = RandomLayers(SEED + list(TARGETS).index(target))
    kernels = check(drawn.model(kinds, count), drawn.feeds, target)
    assert [name for name in expected.split() if name not in kernels] == []


def draw_tilings(drawn, monkeypatch):
    """Small products would get only small tiles. Each register tile comes up in turn."""
    turns = itertools.count()

    def any_tiling(gpu, dot, product):
        tilings = costs.tilings(gpu, dot)
        shapes = sorted({(t.mr, t.nr) for t in tilings}, reverse=True)
        shape = shapes[next(turns) % len(shapes)]
        tiling = drawn.pick(*(t for t in tilings if (t.mr, t.nr) == shape))
        return [Choice(tiling._replace(splits=drawn.pick(1, 1, 3)))]

    monkeypatch.setattr(products, "choices_for", any_tiling)


@pytest.mark.parametrize("target", [slow("portable"), "large", *OTHER_TARGETS[1:]])
@pytest.mark.parametrize("kinds", [["conv", "deep"], slow(["matmul", "requantized", "stem"])])
def test_any_tiling(kinds, target, gpu, monkeypatch):
    draw_tilings(drawn := RandomLayers(SEED), monkeypatch)
    check(drawn.model(kinds, 2), drawn.feeds, target)


@pytest.mark.parametrize("target", ["portable", *OTHER_TARGETS])
def test_a_team_adds_up_the_splits_of_an_integer_product(target, gpu):
    random = np.random.default_rng(SEED)
    feeds = {"x": random.integers(0, 256, (4, 30_000), np.uint8)}
    weights = random.integers(-128, 128, (30_000, 4), np.int8)

    def define(b, x):
        zeros = {"input_zero_point": 3, "weight_zero_points": (0,)}
        return [b.emit(ops.QuantizedMatmul(x, b.constant(weights), **zeros))]

    assert "reduce_sum" in check(build_model(feeds, define), feeds, target)


@functools.cache
def exchange_of(kernel):
    return Shared.allocate(6 * 256, I32, lanes=1)


def spelled_out(ptx, dtype, results, *operands, is_collective=False):
    """What PTX's manual says that the two instructions compute, with shared memory for a warp."""
    if ptx.startswith("cvt.rn.f16x2.f32 $0, $2, $1"):
        low, high = (x.convert(np.dtype("f2")).bitcast(I16).convert(I32) for x in operands)
        return [low & 0xFFFF | high << 16]
    assert ptx.startswith("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
    thread, sums = thread_id(), list(operands[6:])
    held = exchange_of(entry_block())
    for register, word in enumerate(operands[:6]):
        held.store(thread * 6 + register, [word])
    barrier()

    def halves(group, member, register):
        (word,) = held.load((thread // 32 * 32 + group * 4 + member) * 6 + register)
        return [x.convert(I16).bitcast(np.dtype("f2")).convert(F32) for x in (word, word >> 16)]

    for member in loop(4, carrying=sums):
        for down, across, deeper in itertools.product(range(2), repeat=3):
            a = halves(thread % 32 // 4, member, down + 2 * deeper)
            b = halves(thread % 4 * 2 + across, member, 4 + deeper)
            sums[2 * down + across] += a[0] * b[0] + a[1] * b[1]
    barrier()
    return sums


def products_in_halves():
    """Their factors are exact in float16 and bfloat16, and so must their sums be."""
    random = np.random.default_rng(SEED)
    feeds = {"x": random.integers(-8, 9, (2, 7, 5, 24)).astype("f") / 4}
    filters = [random.integers(-8, 9, shape) for shape in ((3, 3, 24, 70), (1, 2, 3, 16))]

    def define(b, x):
        window = Window((3, 3), before=(1, 1), after=(1, 0))
        yield b.clamp(convolve(b, x, b.constant(filters[0], "f"), window) + 3, 0)
        yield convolve(b, x, b.constant(filters[1], "f"), groups=8)

    return build_model(feeds, define), feeds


@pytest.mark.parametrize(
    "tiling",
    [Tiling(32, 64, 32, 2, 8, slices=2, stages=1), slow(Tiling(64, 64, 16, 4, 8, splits=2))],
)
def test_the_tensor_cores_operands(tiling, gpu, monkeypatch):
    monkeypatch.setattr(tensor_cores, "ptx", spelled_out)
    monkeypatch.setattr(products, "choices_for", lambda *_: [Choice(tiling)])
    check(*products_in_halves(), "large", "f16")


@pytest.mark.parametrize("precision", ["f32", "f16", "bf16"])
def test_only_a_precision_that_is_asked_for_uses_tensor_cores(precision):
    model, feeds = products_in_halves()
    ptx = "".join(kernels_of(model.compile("cuda", precision=precision)._vmfb).values())
    assert set(re.findall(r"mma\.sync\S*\.(\w+)\.f32 ", ptx)) == {precision} - {"f32"}
    if "cuda" in OTHER_TARGETS:
        check(model, feeds, "cuda", precision)


@pytest.mark.parametrize(("precision", "is_rounded"), [("f16", False), ("bf16", True)])
def test_weights_that_a_precision_cannot_hold_stay_in_float32(precision, is_rounded):
    feeds, weights = {"x": np.ones((16, 32), "f")}, np.eye(32, dtype="f") * 70_000
    model = build_model(feeds, lambda b, x: [b.matmul(x, b.constant(weights))])
    assert ("mma.sync" in model.mlir("kernels", target="cuda", precision=precision)) == is_rounded


@pytest.mark.parametrize("target", ["vulkan:desktop", *OTHER_TARGETS[1:]])
def test_rows_in_symbols_get_a_kernel_for_few_and_one_for_many(target, gpu):
    drawn = RandomLayers(SEED)
    weights, spec = drawn.filter(256, 256), netkiln.TensorSpec(("rows", 256))
    model = build_model({"x": spec}, lambda b, x: [b.matmul(x, b.constant(weights)) + x])
    few, _ = choices_for(Target.named(target).gpu, Dot(), Product(1, spec.shape[:1], 256, 256))
    many = next(rows for rows in itertools.count(1) if not evaluated(few.is_used, {"rows": rows}))
    session = netkiln.Session(model.compile(target))
    for rows in 1, many, many - 1, 0:
        feeds = {"x": drawn.array((rows, 256))}
        assert_same(session.run(feeds), model.evaluate(feeds), atol=1e-4)


def test_a_large_convolution_on_cuda_is_one_kernel_of_multiply_adds():
    drawn, window = RandomLayers(0), Window((3, 3), before=(1, 1), after=(1, 1))
    feeds, filter = {"x": np.zeros((16, 56, 56, 64), "f")}, drawn.filter(3, 3, 64, 64)
    model = build_model(
        feeds, lambda b, x: [b.clamp(convolve(b, x, b.constant(filter), window), 0)]
    )
    (ptx,) = kernels_of(model.compile("cuda")._vmfb).values()
    body = inner_loop(ptx)
    assert body.count("fma") >= 0.75 * len(body) > 0
    assert ".local" not in ptx


@pytest.mark.parametrize(("target", "has_kernel"), [("cuda", True), slow("cuda:sm_60", False)])
def test_codes_take_the_packed_dot_where_there_is_one(target, has_kernel):
    artifact = RandomLayers(0).model(["quantized_matmul"], 1).compile(target)
    assert (b"dp4a" in artifact._vmfb) == has_kernel


@pytest.mark.parametrize("target", ["portable", *OTHER_TARGETS[1:]])
def test_tensors_that_iree_puts_at_odd_offsets(target, gpu):
    drawn = RandomLayers(SEED)
    feeds = {
        "x": drawn.array((4, 8)),
        "rest": drawn.array(3),
        "codes": drawn.array((4, 16), "int8"),
    }
    weights, zeros = (
        drawn.array((16, 8), "int8"),
        {"input_zero_point": 0, "weight_zero_points": (0,)},
    )

    def define(b, x, rest, codes):
        sums = b.emit(ops.QuantizedMatmul(codes, b.constant(weights), **zeros))
        for y in b.matmul(x, b.constant(drawn.filter(8, 8))), b.cast(sums, np.int8):
            yield b.concat([b.cast(b.unsqueeze(rest, 1), y.dtype), b.reshape(y, [-1, 1])], 0)

    check(build_model(feeds, define), feeds, target)


@pytest.mark.slow
def test_more_workgroups_than_fit_along_an_axis(gpu):
    feeds = {"x": RandomLayers(0).array((1, 8_400_001, 1))}
    geometry = {"window": Window((2,)), "layout": "NWC"}
    check(build_model(feeds, lambda b, x: [b.emit(ops.Pool(x, "max", **geometry))]), feeds)


def test_no_kernel_has_more_tensors_than_cuda_binds():
    feeds = {f"x{n}": np.zeros((4, 4), "f") for n in range(20)}
    model = build_model(feeds, lambda b, x, y, *others: [sum(others, b.matmul(x, y))])
    kernels = kernels_of(model.compile("cuda")._vmfb).values()
    assert max(ptx.count(".param .u64") for ptx in kernels) in range(10, 17)


@pytest.mark.parametrize(("keys", "has_kernel"), [(8192, True), slow(8193, False)])
def test_attention_over_equal_keys_keeps_its_digits(keys, has_kernel, gpu):
    feeds = {
        "q": np.ones((2, 4), "f"),
        "k": np.ones((4, keys), "f"),
        "v": np.full((keys, 2), 0.1, "f"),
    }
    artifact = build_model(feeds, lambda b, *xs: [b.emit(ops.Attention(*xs))]).compile("vulkan")
    assert ("attention" in " ".join(read_notes(io.BytesIO(artifact._vmfb)))) == has_kernel
    np.testing.assert_allclose(netkiln.Session(artifact).run(feeds)["y0"], 0.1, rtol=1e-5)


@pytest.mark.parametrize("target", ["portable", *OTHER_TARGETS[1:]])
def test_pools_of_more_taps_than_a_sum_takes_in_a_row(target, gpu):
    feeds = {"x": RandomLayers(SEED).array((1, 21, 20, 4)) - 5}
    geometry = {"window": Window((17, 17), before=(1, 1)), "layout": "NHWC"}
    model = build_model(
        feeds, lambda b, x: [b.emit(ops.Pool(x, k, **geometry)) for k in ("max", "sum", "mean")]
    )
    assert "max_pool" in check(model, feeds, target)

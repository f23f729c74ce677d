"""Compiled code agrees with the evaluator on extreme values, every type, and empty tensors."""

import numpy as np
import pytest

import netkiln
from netkiln.dialect import Window, ops
from netkiln.importers import compositions as c
from netkiln.support import is_float
from netkiln.support.dtypes import DTYPES
from support import PATHS, assert_same, build_model, runner, slow

INF, NAN = np.inf, np.nan
FLOATS = [NAN, -INF, -3e38, -1e5, -104, -20, -3, -2.5, -1, -0.5, -1e-9, -0.0]
FLOATS += [0, 1e-30, 1e-6, 0.5, 1, 1.5, 2, 9.9, 88.5, 300, 1e5, 3e9, 3e38, INF]


def extremes(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if is_float(dtype):
        with np.errstate(over="ignore"):
            return np.array(FLOATS).astype(dtype)
    limits = np.iinfo(dtype)
    return np.array([limits.min, max(-1, limits.min), 0, 1, 7, limits.max], dtype)


def unchecked(op):
    return lambda lhs, rhs: lhs.builder.emit(op(*lhs.builder.aligned(lhs, rhs)))


def assert_paths_agree(feeds, define, **tolerances):
    model = build_model(feeds, define)
    assert_same(runner(model, "linalg")(feeds), model.evaluate(feeds), **tolerances)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_functions(dtype):
    def define(b, x):
        exact = b.abs, b.neg, b.floor, b.ceil, b.round, b.sqrt, lambda x: b.clamp(x, -1, 6)
        yield from (f(x) for f in (*exact, b.exp, b.log, b.log1p, b.tanh, b.erf))
        yield from (f(x) for f in (b.sin, b.cos))
        yield b.pow(b.unsqueeze(x, 1), x)

    rtol = {"float32": 1e-4, "float16": 2e-3, "bfloat16": 8e-3}[dtype]
    assert_paths_agree({"x": extremes(np.dtype(dtype))}, define, rtol=rtol, atol=1e-6)


def test_double_exponentials_and_logarithms():
    wide = np.concatenate([np.linspace(-708, 709.7, 999), np.logspace(-307, 308, 999)])
    feeds = {"x": np.concatenate([FLOATS, wide, 1 + np.linspace(-1e-9, 1e-9, 9)])}
    assert_paths_agree(feeds, lambda b, x: [b.exp(x), b.log(x)], rtol=1e-15, atol=0)


@pytest.mark.parametrize(
    "dtype",
    [x if x.itemsize != 2 else slow(x) for x in DTYPES.values()],
    ids=list(DTYPES),
)
def test_arithmetic_and_casts(dtype):
    def define(b, x):
        functions = [b.equal, b.not_equal, b.less, b.less_equal]
        if dtype.kind != "b":
            functions += [b.add, b.sub, b.mul, unchecked(ops.Div), b.maximum, b.minimum]
        if not is_float(dtype):
            functions += [b.bitwise_and, b.bitwise_or, b.bitwise_xor]
        if dtype.kind in "iu":
            functions += [unchecked(ops.Rem)]
        yield b.stack([b.cast(f(b.unsqueeze(x, 1), x), dtype) for f in functions], 0)
        yield from (b.cast(x, other) for other in DTYPES.values())

    assert_paths_agree({"x": extremes(dtype)}, define, rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("path", ["evaluator", "kernels"])
@pytest.mark.parametrize("operation", ["div", "rem"])
def test_an_integer_divisor_of_zero_fails_the_run_and_nothing_traps(operation, path):
    feeds = {"x": np.int32([7, -7, -(2**31)]), "y": np.int32([-2, 2, -1])}
    run = runner(build_model(feeds, lambda b, x, y: [getattr(b, operation)(x, y)]), path)
    with pytest.raises(netkiln.NetkilnError, match="divided by zero"):
        run(feeds | {"y": np.int32([1, 0, 1])})
    assert run(feeds)["y0"].tolist() == {"div": [-3, -3, -(2**31)], "rem": [1, -1, 0]}[operation]


@pytest.mark.parametrize("path", PATHS)
def test_the_rounding_rules_differ_where_they_should(path):
    # Times 0.25 these are 0.5, 1.5, 2.5, -0.5, -2.5, 0.25 and 1.25.
    feeds = {"sums": np.int32([2, 6, 10, -2, -10, 1, 5, 2**31 - 1, -(2**31)])}

    def define(b, sums):
        operands = sums, b.constant(0.25, "f"), b.constant(0, np.int8)
        return [
            b.emit(ops.Requantize(*operands, rule)) for rule in ("float", "fixed", "fixed_twice")
        ]

    in_float, fixed, twice = runner(build_model(feeds, define), path)(feeds).values()
    assert in_float.tolist() == [0, 2, 2, 0, -2, 0, 1, 127, -128]
    assert fixed.tolist() == [1, 2, 3, -1, -3, 0, 1, 127, -128]
    assert twice.tolist() == [1, 2, 3, -1, -3, 1, 2, 127, -128]


def test_per_channel_quantization():
    random = np.random.default_rng(0)
    feeds = {
        "x": extremes(np.dtype("f"))[:, None],
        "sums": random.integers(-9999, 9999, (50, 3), "i"),
    }

    def define(b, x, sums):
        scales, zeros = b.constant([[0.3, 0.02, 1e-9]], "f"), b.constant([[0, 128, 255]], "u1")
        for offset_first in False, True:
            yield (codes := b.emit(ops.Quantize(x, scales, zeros, offset_first)))
            yield b.emit(ops.Dequantize(codes, scales, zeros))
        for rule in "float", "fixed", "fixed_twice":
            yield b.emit(ops.Requantize(sums, scales, zeros, rule))

    assert_paths_agree(feeds, define, rtol=0, atol=0)


def test_wild_indices_read_nothing_stray():
    feeds = {"x": np.float32([[1, 2], [3, 4], [5, 6]]), "i": np.int64([-(2**63), -1, 1, 3, 2**40])}

    def define(b, x, i):
        rows = b.gather(x, i)
        yield from (rows, b.scatter(x, i, rows, "sum"), b.scatter(x, i, -rows, "replace"))
        yield from (b.segment_reduce(x, i, i + 2, kind) for kind in ("sum", "max"))

    assert_paths_agree(feeds, define, rtol=0, atol=0)


@pytest.mark.parametrize(("shape", "k"), [((2, 1001), 700), ((300, 90), 64)])
def test_top_k_of_many(shape, k):
    x = np.random.default_rng(0).integers(-99, 99, shape).astype("f")
    x[0, 5], x[1, 7] = NAN, INF
    assert_paths_agree({"x": x}, lambda b, x: [b.emit(ops.TopK(x, 1, k, False))])


def test_top_k_with_ties_nan_and_infinity():
    feeds = {"x": np.float32([[1, NAN, 1, INF, NAN], [-INF] * 5, [0.0, -0.0, 0.0, -1, 1]])}
    model = build_model(
        feeds, lambda b, x: [b.emit(ops.TopK(x, 1, 4, top)) for top in (True, False)]
    )
    for path in "evaluator", "linalg":
        largest, smallest = runner(model, path)(feeds).values()
        assert largest.tolist() == [[1, 4, 3, 0], [0, 1, 2, 3], [4, 0, 1, 2]]
        assert smallest.tolist() == [[1, 4, 0, 2], [0, 1, 2, 3], [3, 0, 1, 2]]


@pytest.mark.parametrize("path", ["linalg", "kernels"])
def test_empty_tensors_and_scalars(path):
    feeds = {"none": np.zeros((0, 3), "f"), "x": np.ones((2, 3), "f"), "one": np.array(2, "f")}

    def define(b, none, x, one):
        yield from (none, -none, b.concat([none, x], 0), b.reduce("sum", none, [0]))
        yield from (b.matmul(b.transpose(none, [1, 0]), none), b.pad_axis(none, 0, 1, 0, 5))
        yield from (x, x, one, one * x, b.reshape(one, [1, 1]), b.constant(np.arange(99) > 5))
        yield b.select(b.constant(np.arange(999) % 3 > 0), one, np.arange(999))

    model = build_model(feeds, define)
    assert_same(runner(model, path)(feeds), model.evaluate(feeds))


def test_float64_functions_are_refused_by_name():
    model = build_model({"x": np.zeros(2)}, lambda b, x: [b.tanh(x)])
    with pytest.raises(netkiln.NetkilnError, match="float64 tanh"):
        model.compile()


def test_unsigned_indices_beyond_int64_take_the_far_end():
    feeds = {"x": np.float32([1, 2, 4]), "i": np.uint64([0, 2**64 - 1])}

    def define(b, x, i):
        return b.gather(x, i), b.segment_reduce(x, b.constant([1, 1], "u8"), i, "sum")

    for path in "evaluator", "linalg":
        results = runner(build_model(feeds, define), path)(feeds)
        assert [y.tolist() for y in results.values()] == [[1, 4], [0, 6]]


@pytest.mark.parametrize("path", ["linalg", "kernels"])
def test_infinities_go_no_further_than_in_the_original(path):
    keys = np.ones((4, 32), "f")
    keys[:, 5] = NAN
    feeds = {"query": np.ones((32, 4), "f"), "keys": keys, "line": np.float32([[[1, INF, 1]]])}

    def define(b, query, keys, line):
        scores = b.select(b.constant(np.arange(32) != 5), b.matmul(query, keys), -INF)
        yield b.matmul(b.softmax(scores, -1), query)
        geometry = {"window": Window((3,), (2,)), "layout": "NCW", "filter_layout": "IOW"}
        yield b.emit(ops.ConvTranspose(line, b.constant([[[1, 2, 3]]], "f"), **geometry))

    attended, spread = runner(build_model(feeds, define), path)(feeds).values()
    np.testing.assert_allclose(attended, 1, 1e-6)
    assert spread.ravel().tolist() == [1, 2, INF, INF, INF, 2, 3]


def test_elu_near_zero_and_floor_division_of_infinities():
    feeds = {"x": np.float32([-1e-6, INF, 1, -1]), "y": np.float32([1, 2, -INF, -INF])}
    model = build_model(feeds, lambda b, x, y: [c.elu(b, x, 1), c.floor_divide(b, x, y)])
    elu, quotient = model.evaluate(feeds).values()
    np.testing.assert_allclose(elu, [np.expm1(-1e-6), INF, 1, np.expm1(-1)], 1e-6)
    np.testing.assert_array_equal(quotient, [-1, NAN, -1, 0])  # as in PyTorch


def test_a_nan_that_llvm_can_see_stays_nan():
    def define(b, x):
        nan = b.matmul(x, b.constant([[NAN]], "f"))
        return [b.softmax(nan, 1), b.exp(nan), b.sin(nan), b.pow(nan, x), b.tanh(nan), b.log(nan)]

    feeds = {"x": np.full((1, 1), 3, "f")}
    assert np.isnan([*runner(build_model(feeds, define), "linalg")(feeds).values()]).all()

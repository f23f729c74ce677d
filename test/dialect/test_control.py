"""`kiln.if` and `kiln.loop` mean what Python's own statements do, on every path."""

import numpy as np
import pytest

import netkiln
from netkiln.api.verification import Verifier
from netkiln.dialect import Window, ops
from netkiln.dialect.listing import list_ops
from netkiln.pipelines import Options, Target, lower
from random_nests import branch, repeat
from support import EVERY_PATH, assert_same, build_model, runner

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((6, 24), "f")
W = RANDOM.standard_normal((24, 24), "f") / 5


def named(*arrays):
    return {f"y{at}": np.asarray(array) for at, array in enumerate(arrays)}


@pytest.mark.parametrize("path", EVERY_PATH)
def test_only_the_branch_that_is_taken_runs(path):
    feeds = {"holds": np.array(True), "x": X, "codes": np.uint8([200, 7]), "by": np.uint8([2, 0])}

    def define(b, holds, x, codes, by):
        shared = b.tanh(x)
        return branch(
            b,
            holds,
            lambda: [b.clamp(b.matmul(shared, b.constant(W)), 0), codes],
            lambda: [shared, codes / by],
        )

    run = runner(build_model(feeds, define), path)
    assert_same(run(feeds), named(np.maximum(np.tanh(X) @ W, 0), feeds["codes"]))
    feeds["holds"] = np.array(False)
    with pytest.raises(netkiln.NetkilnError, match="divided by zero"):
        run(feeds)
    assert_same(run(feeds | {"by": np.uint8([2, 7])}), named(np.tanh(X), np.uint8([100, 1])))


def recurrence():
    """Two carried values swap places, and a third collects a row at each step."""

    def define(b, count, x):
        hoisted = b.matmul(x, b.constant(W.T))

        def step(number, last, earlier, rows):
            new = b.tanh(b.matmul(last, b.constant(W)) + hoisted) + earlier
            row = b.slice(new, 0, 0, 1)
            return new, last, b.scatter(rows, b.reshape(number, [1]), row, "replace")

        return repeat(b, count, [x, x * 0.5, b.full((5, 24), 0, "f")], step)

    return build_model({"count": np.int64(0), "x": X}, define)


@pytest.mark.parametrize("path", EVERY_PATH)
def test_a_loop_carries_its_values(path):
    run = runner(recurrence(), path)
    for count in 5, 0, 1, -3, 4:
        last, earlier, rows = X, X * np.float32(0.5), np.zeros((5, 24), "f")
        for number in range(count):
            last, earlier = np.tanh(last @ W + X @ W.T) + earlier, last
            rows[number] = last[0]
        assert_same(run({"count": np.int64(count), "x": X}), named(last, earlier, rows))


@pytest.mark.parametrize("path", EVERY_PATH)
def test_a_branch_in_a_loop_that_ends_early(path):
    """Collatz's sequence, until it reaches 1."""

    def define(b, most, start):
        def step(number, _, n, __):
            (n,) = branch(b, b.equal(n & 1, 0), lambda: [n / 2], lambda: [3 * n + 1])
            return b.not_equal(n, 1), n, number + 1

        initial = b.not_equal(start, 1), start, b.constant(0, np.int64)
        return repeat(b, most, initial, step, conditional=True)[1:]

    run = runner(build_model({"most": np.int64(0), "start": np.int32(0)}, define), path)
    for most, start, end, steps in (2**62, 27, 1, 111), (3, 6, 5, 3), (9, 1, 1, 0), (-1, 6, 6, 0):
        actual = run({"most": np.int64(most), "start": np.int32(start)})
        assert_same(actual, named(np.int32(end), np.int64(steps)))


@pytest.mark.parametrize("path", ["kernels", *EVERY_PATH[2:]])
def test_nested_loops_over_images_with_state(path):
    """Winograd's weights are prepared on loading, and kernels join their results, in a region."""
    feeds = {"x": RANDOM.standard_normal((1, 32, 24, 24), "f")}
    filters = RANDOM.standard_normal((2, 16, 32, 3, 3), "f") / 17
    geometry = {"window": Window((3, 3), (), (), (1, 1), (1, 1)), "layout": "NCHW"}

    def define(b, x):
        def layer(_, y):
            halves = (ops.Conv(y, b.constant(w), filter_layout="OIHW", **geometry) for w in filters)
            return [b.concat([b.tanh(b.emit(half)) for half in halves], 1)]

        calls = b.emit(ops.State(b.constant(2, np.int64), "calls"))
        (y,) = repeat(b, calls + 1, [x], lambda number, y: repeat(b, number, [y], layer))
        return y, b.emit(ops.Update(calls, calls - 2))

    model = build_model(feeds, define)
    assert "@winograd" in model.mlir("kernels", target="x86-64-v3")
    run = runner(model, path)
    assert_same(run(feeds), model.evaluate(feeds), atol=1e-4)
    assert_same(run(feeds), named(feeds["x"]))


def test_a_loop_compiles_for_cuda():
    model = recurrence()
    assert "@matmul" in model.mlir("kernels", target="cuda").partition("scf.for %arg2")[2]
    assert b".entry matmul" in model.compile("cuda")._vmfb


def test_reports_and_verification_look_into_regions():
    program, options = recurrence()._program, Options(Target.named("cpu"))
    assert list_ops(lower(program, "optimized", options)).multiply_adds == 3 * X.size * 24
    verifier = Verifier(program, options, {"count": np.int64(2), "x": X}, tolerance=1e-4)
    assert verifier.first_miscompiled() is None

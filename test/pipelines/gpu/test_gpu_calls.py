"""How a call reaches a GPU: on Vulkan, and on CUDA too if the machine has it."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

import netkiln
from netkiln import TensorSpec
from netkiln.artifact.record import Record
from netkiln.dialect import ops
from netkiln.pipelines.iree import compiler
from netkiln.runtime.devices import find_gpus
from netkiln.runtime.executor import Executor
from onnx_models import normal
from support import assert_same, build_model, needs


@pytest.fixture(params=["vulkan", *["cuda"] * bool(find_gpus("cuda"))])
def target(request):
    needs(find_gpus(request.param), "a Vulkan device, such as that of Debian's mesa-vulkan-drivers")
    return request.param


def test_a_call_takes_the_staged_twin_and_its_results_are_the_callers(target, monkeypatch):
    feeds = {"x": np.float32([[1, -2, 3]]), "unused": np.int8([1]), "flags": np.array([True] * 3)}

    def define(b, x, _, flags):
        y = b.matmul(x, b.constant(np.arange(15).reshape(3, 5), "f"))
        return y, ~flags, y, b.cast(x, np.int8), b.constant(7, np.int64)

    model = build_model(feeds, define)
    session = netkiln.Session(model.compile(target))
    monkeypatch.delattr(Executor, "_call_plain")
    first, doubled = session.run(feeds), feeds | {"x": 2 * feeds["x"]}
    second = session.run(doubled)
    session.close()
    assert_same(first, model.evaluate(feeds))
    assert_same(second, model.evaluate(doubled))


def test_a_submission_of_copies_alone_reads_each_calls_own_buffers(target):
    initial, feeds = np.float32([[1] * 33, [2] * 33]), {"x": np.arange(33, dtype="f")}

    def define(b, x):
        newer, older = (b.emit(ops.State(b.constant(row), str(row[0]))) for row in initial)
        return (
            newer,
            older,
            b.emit(ops.Update(newer, y := x * x)),
            b.emit(ops.Update(older, newer)),
            y,
        )

    session = netkiln.Session(build_model(feeds, define).compile(target))
    history = [*initial[::-1], *[feeds["x"] ** 2] * 2]
    for older, newer in itertools.pairwise(history):
        assert_same(session.run(feeds), {"y0": newer, "y1": older, "y2": history[-1]})


def layer_on_rows():
    """Its results lie in one buffer, at offsets that depend on the rows."""
    weights = normal(8, 12)

    def define(b, x):
        return (y := b.matmul(x, b.constant(weights))), b.tanh(y), -x

    return build_model({"x": TensorSpec(("rows", 8))}, define)


def test_staging_buffers_follow_the_sizes(target, monkeypatch):
    session = netkiln.Session((model := layer_on_rows()).compile(target))
    assert_same(session.run(empty := {"x": normal(0, 8)}), model.evaluate(empty))
    monkeypatch.delattr(Executor, "_call_plain")
    for rows in 3, 3, 100, 1, 101, 200:
        feeds = {"x": np.random.default_rng(rows).standard_normal((rows, 8), np.float32)}
        assert_same(session.run(feeds), model.evaluate(feeds))


def test_an_input_of_fewer_bytes_than_a_binding_needs(target):
    spec, feeds = TensorSpec(("n", 3), np.int8), {"x": np.int8([[1, 2, 3]])}
    rest = 1, spec.shape[0] - 1, 1
    model = build_model({"x": spec}, lambda b, x: [y := -x, b.take(y, 0, rest)])
    assert_same(netkiln.Session(model.compile(target)).run(feeds), model.evaluate(feeds))


def test_a_model_with_state_is_staged(target, monkeypatch):
    def define(b, x):
        total = b.emit(ops.State(b.constant(np.zeros(40, "f")), "total"))
        return -(summed := total + x), b.emit(ops.Update(total, summed))

    feeds = {"x": normal(40)}
    session = netkiln.Session(build_model(feeds, define).compile(target))
    monkeypatch.delattr(Executor, "_call_plain")
    for _ in range(2):
        for runs in 1, 2, 3:
            assert_same(session.run(feeds), {"y0": -runs * feeds["x"]})
        session.reset()


@pytest.fixture
def commands(monkeypatch):
    """The text of a module for CUDA, once its commands are amended."""
    texts, amend = [], compiler._amend_cuda_commands

    def spy(record, paused):
        amend(record, paused)
        texts.append(str(paused.module))

    monkeypatch.setattr(compiler, "_amend_cuda_commands", spy)
    return texts


def test_cuda_launches_no_empty_grid(commands):
    layer_on_rows().compile("cuda")
    guards = re.findall(r"(.*)\n *hal.command_buffer.dispatch", commands[0])
    assert len(guards) >= 4 and all("scf.if" in guard for guard in guards)


def test_a_cuda_graph_has_no_more_concurrent_nodes_than_iree_allows(commands):
    feeds = {f"x{n}": normal(4) for n in range(40)}
    build_model(feeds, lambda b, *xs: [-x for x in xs]).compile("cuda")
    twin = commands[0].partition("public @main_staged")[2].partition("util.func")[0]
    assert max(part.count("buffer.dispatch") for part in twin.split("execution_barrier")) == 32


def test_each_barrier_of_a_cuda_graph_follows_a_node(commands):
    build_model({"x": normal(2, 3)}, lambda b, x: [b.take(y := -x, 0, (0, 0, 1)), y]).compile(
        "cuda"
    )
    twin = commands[0].partition("public @main_staged")[2].partition("util.func")[0]
    *parts, _ = twin.split("execution_barrier")
    assert "length(%c0)" in twin
    assert all(
        re.search(r"buffer.dispatch|length\(%c[1-9]", part.split("create")[-1]) for part in parts
    )


def test_a_graph_is_recorded_once(monkeypatch):
    """Vulkan stands in for CUDA, whose amendments do not depend on the device."""
    needs(find_gpus("vulkan"), "a Vulkan device")
    feeds, legs = {"x": normal(3, 8)}, compiler._legs
    model = build_model(feeds, lambda b, x: [b.tanh(b.matmul(x, b.constant(normal(8, 4))))])
    with monkeypatch.context() as patch:
        patch.setattr(Record, "may_be_graph", True)
        patch.setattr(
            compiler, "_legs", lambda p, t, *rest: legs(p, replace(t, device="cuda"), *rest)
        )
        artifact = model.compile("vulkan")
    session = netkiln.Session(artifact)
    for x in feeds["x"], -feeds["x"]:
        assert_same(session.run({"x": x}), model.evaluate({"x": x}))
    first = session._executor._stagings.pop("main")
    first._inputs[0][:] = feeds["x"]
    session.run({"x": 0 * x})  # with new buffers, which the kept commands know nothing of
    assert_same({"y0": first.results([None])[0]}, model.evaluate(feeds))

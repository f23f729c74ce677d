"""Groups follow from the graph alone, and leave its meaning as it is."""

import graphlib
import random
from pathlib import Path

import numpy as np
import pytest

from netkiln.api.model import Model
from netkiln.dialect import ops
from netkiln.dialect.bindings import ir
from netkiln.dialect.locations import source_name
from netkiln.dialect.walking import operations
from netkiln.pipelines import Options, Target, lower, named_passes
from support import EVERY_PATH, SEED, assert_same, build_model, runner


def tangle(seed):
    """Anchors and elementwise ops, most of whose values have one reader."""
    draw, x = random.Random(seed), np.random.default_rng(seed).standard_normal((32, 32), "f") / 6

    def define(b, x):
        unread, values = [], [x]

        def operand():
            is_fresh = unread and draw.random() < 0.8
            return unread.pop(draw.randrange(len(unread))) if is_fresh else draw.choice(values)

        steps = [
            *[lambda: b.matmul(draw.choice(values), x)] * 3,
            lambda: b.softmax(operand(), 1),
            lambda: b.tanh(operand()),
            lambda: operand() - operand(),
            lambda: operand() * operand(),
        ]
        for _ in range(60):
            values.append(draw.choice(steps)())
            unread.append(values[-1])
        return unread

    return build_model({"x": x}, define), {"x": x}


def shuffle(program, draw):
    """Into another order in which each op follows its operands."""
    *body, terminator = program.main.entry_block
    sources = {op.result: [x for x in op.operands if isinstance(x, ir.OpResult)] for op in body}
    sorter, ready = graphlib.TopologicalSorter(sources), []
    sorter.prepare()
    while sorter.is_active():
        ready += sorter.get_ready()
        sorter.done(chosen := ready.pop(draw.randrange(len(ready))))
        chosen.owner.move_before(terminator)


def groups_of(program):
    groups = (op for op in operations(program.main) if op.name == ops.Group.mnemonic)
    return sorted([source_name(member) for member in operations(group)][:-1] for group in groups)


@pytest.mark.parametrize("target", ["x86-64-v3", "cuda"])
@pytest.mark.parametrize("seed", range(SEED, SEED + 4))
def test_the_order_of_the_ops_does_not_matter(seed, target):
    (model, feeds), options = tangle(seed), Options(Target.named(target))
    passes, prepared = named_passes(options), lower(model._program, "optimized", options)
    passes["prepare-kernels"](prepared)
    with prepared.editing():
        for number, operation in enumerate(prepared.main.entry_block):
            operation.operation.location = ir.Location.name(str(number))
    found = []
    for attempt in range(4):
        shuffle(program := prepared.clone(), random.Random(attempt))
        passes["form-groups"](program)
        found.append(groups_of(program))
    assert max(map(len, found[0])) > 1
    assert found[1:] == found[:1] * 3
    assert_same(Model(program, Path("grouped")).evaluate(feeds), model.evaluate(feeds), atol=1e-4)


@pytest.mark.parametrize("path", ["kernels", EVERY_PATH[-1]])
def test_transposed_rows_go_straight_into_a_concatenation(path):
    draw = np.random.default_rng(SEED)
    feeds = {"x": draw.standard_normal((3, 5, 7), "f"), "y": draw.standard_normal((5, 3, 2), "f")}

    def define(b, x, y):
        products = (b.matmul(x, b.constant(draw.standard_normal((7, n)), "f")) for n in (9, 20))
        return [b.concat([y, *(b.transpose(b.tanh(z), (1, 0, 2)) for z in products)], 2)]

    model = build_model(feeds, define)
    assert model.mlir("kernels", target="x86-64-v3").count("flow.dispatch") == 3
    assert_same(runner(model, path)(feeds), model.evaluate(feeds))


def test_layers_that_differ_only_in_where_they_write_share_a_kernel():
    draw = np.random.default_rng(SEED)
    feeds = {"x": draw.standard_normal((5, 7), "f")}

    def define(b, x):
        weights = (b.constant(draw.standard_normal((7, 9)), "f") for _ in range(3))
        return [b.concat([x, *(b.tanh(b.matmul(x, each)) for each in weights)], 1)]

    model = build_model(feeds, define)
    text = model.mlir("kernels", target="x86-64-v3")
    assert (text.count("func.func @matmul"), text.count("flow.dispatch @matmul")) == (1, 3)
    assert_same(runner(model, "kernels")(feeds), model.evaluate(feeds))


def test_a_part_of_a_concatenation_is_copied_before_the_rest_is_written():
    feeds = {"x": np.random.default_rng(0).standard_normal((40, 48), np.float32)}

    def define(b, x):
        part = b.softmax(x, 1)
        return [b.transpose(part, (1, 0)), b.concat([part, b.softmax(part * 9, 1)], 1)]

    model = build_model(feeds, define)
    assert_same(runner(model, "kernels")(feeds), model.evaluate(feeds))

"""What detectors do after their last layer, on every path and at sizes that only a run knows."""

from pathlib import Path

import numpy as np
import pytest

from netkiln import TensorSpec
from netkiln.api.model import Model
from netkiln.dialect import Program, ops
from netkiln.importers.compositions import boxes
from netkiln.support import minimum
from netkiln.support.sizes import symbol
from random_boxes import RandomBoxes, grid_boxes
from support import SEED, assert_same, build_model, runner, slow

COMPILED = [slow("kernels"), slow("linalg"), slow("vulkan")]
ROWS, COUNT, SIDE = map(symbol, ("rows", "count", "side"))


def symbolic_model(inputs, define):
    program = Program()
    with program.defining(inputs) as main:
        results = define(main.builder, *main.inputs.values())
        main.finish({f"y{at}": value for at, value in enumerate(results)})
    return Model(program, Path("built"))


@pytest.mark.parametrize("path", COMPILED[1:])
def test_lowerings(path):
    drawn = RandomBoxes(SEED)
    model = drawn.model(["suppressed", "aligned"], 4)
    assert_same(runner(model, path)(drawn.feeds), model.evaluate(drawn.feeds), atol=1e-4)


@pytest.mark.parametrize("path", ["evaluator", *COMPILED])
def test_a_suppressed_box_suppresses_no_other(path):
    """Each box of this chain overlaps only its neighbours."""
    feeds = {"x": np.float32([[[at, 0, at + 2, 1] for at in range(41)]])}

    def define(b, x):
        return boxes.suppress(b, x, -b.reduce("max", x, [2], keep=False), None, 0.3)

    _, kept = runner(build_model(feeds, define), path)(feeds).values()
    assert kept.tolist() == [[at % 2 == 0 for at in range(41)]]


@pytest.mark.parametrize("path", COMPILED)
def test_ranking_and_suppression_of_any_number(path):
    def define(b, corners, scores):
        best = b.emit(ops.TopK(scores, 1, minimum(COUNT, 40), largest=False))
        return best, *boxes.suppress(b, corners, scores, scores > -1, 0.5, 200)

    inputs = {"corners": TensorSpec((ROWS, COUNT, 4)), "scores": TensorSpec((ROWS, COUNT))}
    model, random = symbolic_model(inputs, define), np.random.default_rng(SEED)
    run = runner(model, path)
    for shape in (2, 0), (0, 3), (1, 1), (3, 2), (2, 64), (1, 1500):
        scores = np.round(random.standard_normal(shape, np.float32), 1)
        feeds = {"corners": grid_boxes(random, shape, 12), "scores": scores}
        assert_same(run(feeds), model.evaluate(feeds))


@pytest.mark.parametrize("path", COMPILED)
def test_any_number_of_regions_in_any_image(path):
    def define(b, x, rows):
        regions = boxes.numbered_regions(b, rows, ROWS)
        sampled = (boxes.sample_regions(b, x, regions, (3, 2), 10, n, bool(n)) for n in (0, 2))
        return [sums / counts for sums, counts in sampled]

    inputs = {"x": TensorSpec((ROWS, SIDE, 9, 20)), "rows": TensorSpec((COUNT, 5))}
    model, random = symbolic_model(inputs, define), np.random.default_rng(SEED)
    run = runner(model, path)
    for images, side, count in (1, 4, 0), (1, 1, 1), (3, 11, 20):
        numbers = np.float32(random.integers(images, size=(count, 1)))
        feeds = {
            "x": random.standard_normal((images, side, 9, 20), np.float32),
            "rows": np.concatenate([numbers, grid_boxes(random, [count], 9)], 1),
        }
        assert_same(run(feeds), model.evaluate(feeds))

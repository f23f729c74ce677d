"""Chains of image ops with shared values, which is where fusion and layouts can go wrong."""

import pytest

from image_graphs import random_graph
from support import assert_same, runner, slow


@pytest.mark.parametrize(
    ("seed", "path"), [(1, "kernels"), slow(0, "linalg"), *(slow(n, "kernels") for n in (0, 2, 3))]
)
def test_compiled_graph_matches_the_evaluator(seed, path):
    model, feeds = random_graph(seed, scale=1 + 3 * (seed % 2))
    assert_same(runner(model, path)(feeds), model.evaluate(feeds), atol=1e-4)

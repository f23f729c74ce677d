"""Random graphs with symbols, compiled once and run at several sizes.

NETKILN_GRAPHS says how many each path takes.
"""

import os
from pathlib import Path

import numpy as np
import pytest

from netkiln.api.model import Model
from support import SEED, assert_same, runner, slow
from symbolic_graphs import SymbolicGraph

GRAPHS = int(os.environ.get("NETKILN_GRAPHS", "0"))
COUNTS = {"kernels": 12, "linalg": 4, "vulkan": 5}
CASES = [
    (pytest.param if (path, number) == ("kernels", 0) else slow)(path, number)
    for path, count in COUNTS.items()
    for number in range(GRAPHS or count)
]


@pytest.mark.parametrize(("path", "number"), CASES)
def test_one_artifact_gives_the_evaluators_results_at_each_size(path, number):
    graph = SymbolicGraph([SEED, number, len(path)])
    print(graph.spec, graph.steps)
    model = Model(graph.program, Path("random"))
    run, choices = runner(model, path), graph.feeds(6)
    assert len(choices) > 1
    for feeds in choices:
        print(feeds["x"].shape)
        expected = model.evaluate(feeds)
        largest = max(np.abs(y).max(initial=1) for y in expected.values())
        assert_same(run(feeds), expected, rtol=0, atol=1e-4 * largest)

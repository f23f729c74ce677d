"""The evaluator, the linalg path and the kernels on random graphs.

NETKILN_GRAPHS says how many. They are compiled in batches, since starting the compiler is slow.
"""

import os
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import pytest

import netkiln
from conditioning import is_close, precision
from netkiln.api.model import Model
from netkiln.dialect import Program
from random_graphs import STEPS, RandomGraph
from support import SEED

OPTIONS = {"kernels": {}, "linalg": {"tuned": False}}
BATCH = 20
GRAPHS = int(os.environ.get("NETKILN_GRAPHS", 2 * BATCH))

recipes = st.tuples(
    st.integers(0, 2**32), st.lists(st.sampled_from(list(STEPS)), min_size=3, max_size=6)
)


def model_of(batch):
    program, feeds, outputs, graphs = Program(), {}, {}, []
    with program.defining() as main:
        for number, (seed, steps) in enumerate(batch):
            graphs.append(graph := RandomGraph(main, feeds, [seed, *"".join(steps).encode()]))
            outputs |= {f"{number}.{at}": y for at, y in enumerate(graph.build(steps))}
            outputs |= {f"{number}.state{at}": u.state for at, u in enumerate(graph.updates)}
        updates = [main.builder.emit(update) for graph in graphs for update in graph.updates]
        main.finish(outputs, updates=updates)
        stored = {
            f"{number}.state{at}": graph.b.arrays(update.value)[0]
            for number, graph in enumerate(graphs)
            for at, update in enumerate(graph.updates)
        }
    return Model(program, Path("random")), feeds, stored


def paths_of(recipe):
    """Without kernels the paths are one."""
    return OPTIONS if "flow.dispatch" in model_of([recipe])[0].mlir("kernels") else ["kernels"]


def wrong_outputs(batch, path):
    """A second run gives the same, but for the states."""
    model, feeds, stored = model_of(batch)
    session, first = netkiln.Session(model.compile(**OPTIONS[path])), model.evaluate(feeds)
    return [
        name
        for actual, expected in [(session.run(feeds), first), (session.run(feeds), first | stored)]
        for name, wanted in expected.items()
        if not is_close(actual[name], wanted, precision(wanted.dtype).tolerance)
    ]


def test_odd_pixels_reach_winograd():
    model, _, _ = model_of([(0, ["conv_with_odd_pixels 0"])])
    assert "@winograd" in model.mlir("kernels", target="x86-64-v3")


@hypothesis.seed(SEED)
@hypothesis.settings(
    max_examples=GRAPHS // BATCH,
    deadline=None,
    database=None,
    phases=[hypothesis.Phase.generate],  # a failure names its one graph, which is small
    suppress_health_check=list(hypothesis.HealthCheck),
)
@hypothesis.example(
    [
        (4334, ["concat 0", "conv 0", "concat 1"]),  # NaN in a wide convolution
        (0, ["conv_with_odd_pixels 0"]),
        (1, ["long_sum 0", "remember 0", "remember 1", "remember 0"]),
    ]
)
@hypothesis.given(st.lists(recipes, min_size=BATCH, max_size=BATCH, unique_by=lambda r: r[0]))
def test_every_path_gives_the_evaluators_results(batch):
    paths = [(recipe, paths_of(recipe)) for recipe in batch]
    for path in OPTIONS:
        chosen = [recipe for recipe, its_paths in paths if path in its_paths]
        for name in wrong_outputs(chosen, path) if chosen else ():
            recipe = chosen[int(name.split(".")[0])]
            pytest.fail(f"{path}: output {name} of {recipe}:\n{model_of([recipe])[0].mlir()}")

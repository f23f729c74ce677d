"""The evaluator, the linalg path and the kernels on random graphs.

NETKILN_GRAPHS says how many. They are compiled in batches, since starting the compiler is slow.
"""

import os
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import pytest

import netkiln
from netkiln._model import Model
from netkiln.dialect import Program
from random_graphs import STEPS, RandomGraph, is_close, precision
from support import SEED

OPTIONS = {"kernels": {}, "direct": {"winograd": False}, "linalg": {"tuned": False}}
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
        main.finish(outputs)
    return Model(program, Path("random")), feeds, graphs


def paths_of(recipe):
    """Without kernels the paths are one. Winograd spreads NaN further, as the manual says."""
    model, _, (graph,) = model_of([recipe])
    text = model.mlir("kernels")
    tuned = "direct" if "@winograd" in text and graph.b.convolves_non_finite else "kernels"
    return {tuned, "linalg"} if "flow.dispatch" in text else {tuned}


def wrong_outputs(batch, path):
    model, feeds, _ = model_of(batch)
    actual = netkiln.Session(model.compile(**OPTIONS[path])).run(feeds)
    return [
        name
        for name, wanted in model.evaluate(feeds).items()
        if not is_close(actual[name], wanted, precision(wanted.dtype).tolerance)
    ]


@hypothesis.seed(SEED)
@hypothesis.settings(
    max_examples=GRAPHS // BATCH,
    deadline=None,
    database=None,
    phases=[hypothesis.Phase.generate],  # a failure names its one graph, which is small
    suppress_health_check=list(hypothesis.HealthCheck),
)
@hypothesis.example([(4334, ["concat 0", "conv 0", "concat 1"])])  # NaN in a wide convolution
@hypothesis.given(st.lists(recipes, min_size=BATCH, max_size=BATCH, unique_by=lambda r: r[0]))
def test_every_path_gives_the_evaluators_results(batch):
    paths = [(recipe, paths_of(recipe)) for recipe in batch]
    for path in OPTIONS:
        chosen = [recipe for recipe, its_paths in paths if path in its_paths]
        for name in wrong_outputs(chosen, path) if chosen else ():
            recipe = chosen[int(name.split(".")[0])]
            pytest.fail(f"{path}: output {name} of {recipe}:\n{model_of([recipe])[0].mlir()}")

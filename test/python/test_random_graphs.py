"""The evaluator, the linalg path and the kernels on random graphs.

NETKILN_GRAPHS says how many. They are compiled in batches, since starting the compiler is slow.
"""

import os
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import pytest

from netkiln._model import Model
from netkiln.dialect import Program
from random_graphs import STEPS, RandomGraph, is_close, precision
from support import SEED, runner

BATCH = 20
GRAPHS = int(os.environ.get("NETKILN_GRAPHS", 2 * BATCH))

recipes = st.tuples(
    st.integers(0, 2**32), st.lists(st.sampled_from(list(STEPS)), min_size=3, max_size=6)
)


def model_of(batch):
    program, feeds, outputs = Program(), {}, {}
    with program.defining() as main:
        for number, (seed, steps) in enumerate(batch):
            graph = RandomGraph(main, feeds, [seed, *"".join(steps).encode()])
            outputs |= {f"{number}.{at}": y for at, y in enumerate(graph.build(steps))}
        main.finish(outputs)
    return Model(program, Path("random")), feeds


def has_kernels(recipe):
    """Otherwise the two paths are one."""
    return "flow.dispatch" in model_of([recipe])[0].mlir("kernels")


def wrong_outputs(batch, path):
    model, feeds = model_of(batch)
    actual = runner(model, path)(feeds)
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
@hypothesis.given(st.lists(recipes, min_size=BATCH, max_size=BATCH, unique_by=lambda r: r[0]))
def test_every_path_gives_the_evaluators_results(batch):
    for path, chosen in ("kernels", batch), ("linalg", list(filter(has_kernels, batch))):
        for name in wrong_outputs(chosen, path) if chosen else ():
            recipe = chosen[int(name.split(".")[0])]
            pytest.fail(f"{path}: output {name} of {recipe}:\n{model_of([recipe])[0].mlir()}")

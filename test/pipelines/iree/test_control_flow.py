"""Nests of branches and loops that need the amendments between IREE's phases."""

import numpy as np
import pytest

from random_nests import RandomNest
from support import assert_same, runner, slow


@pytest.mark.parametrize(
    ("seed", "path"),
    [
        (8, "kernels"),  # a carried value is not scratch memory
        (14, "kernels"),  # IREE crashes on its `scf`
        (19, "kernels"),  # one branch yields a constant, and the other an input
        slow(57, "vulkan"),  # the VM overwrites a loop's condition with its counter
        *(slow(seed, "kernels") for seed in range(20, 28)),
    ],
)
def test_a_nest_agrees_with_the_evaluator(seed, path):
    nest = RandomNest(seed)
    run, changes = runner(nest.model, path), {"count": np.int64(2), "holds": np.array(False)}
    for feeds in nest.feeds, nest.feeds | {"count": np.int64(0)}, nest.feeds | changes, nest.feeds:
        assert_same(run(feeds), nest.model.evaluate(feeds), rtol=1e-3, atol=1e-4)

"""Nests of branches and loops that need the amendments between IREE's phases."""

import os

import numpy as np
import pytest

from random_flows import RandomFlow
from random_nests import RandomNest
from support import SEED, assert_same, runner, slow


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


FLOWS = range(1000 * SEED, 1000 * SEED + int(os.environ.get("NETKILN_GRAPHS", "3")))


@pytest.mark.parametrize(
    ("seed", "path"),
    [
        (78, "kernels"),  # a size that grows from 0 is aligned, and IREE takes that for 0
        slow(3, "kernels"),  # a value is read both by a loop and beside its result
        slow(21, "kernels"),  # a carried size turns out to be constant
        slow(70, "vulkan"),
        *(slow(seed, "kernels") for seed in FLOWS),
    ],
)
def test_measured_sizes_agree_with_the_evaluator(seed, path):
    flow = RandomFlow(seed)
    run = runner(flow.model, path)
    for feeds in flow.runs:
        assert_same(run(feeds), flow.model.evaluate(feeds), rtol=2e-3, atol=1e-3)

"""PyTorch's operators, as a front end other than TorchScript calls them."""

import numpy as np
import pytest

import netkiln
from netkiln.importers.aten import handlers  # noqa: F401 (it registers them)
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.registry import call
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.walk import Walk
from support import assert_same, build_model

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 3


def evaluated(program):
    def define(plain, x):
        return [program(AtenBuilder(plain.weights, Walk()), Tensor(x)).value]

    return build_model({"x": X}, define).evaluate({"x": X})


def test_views_updates_and_numbers_need_no_script():
    def program(b, x):
        y = call(b, "aten::mul", [x, call(b, "aten::size", [x, 1])])
        call(b, "aten::relu_", [call(b, "aten::select", [y, 1, 0])])
        return y

    assert_same(evaluated(program), {"y0": np.float32([[0, -6, -3], [0, 3, 6]])})


def test_arguments_that_fit_no_overload_are_refused():
    with pytest.raises(netkiln.NetkilnError, match="not supported with these arguments: 2x3xf32"):
        evaluated(lambda b, x: call(b, "aten::select", [x, "rows", 0]))

"""An argument of the wrong kind is a NetkilnError, and one of NumPy's kinds is not wrong."""

import numpy as np
import pytest

import netkiln
from netkiln import NetkilnError, Session, TensorSpec
from support import DIGITS, assert_same, build_model

NONSENSE = [-1.5, object(), [[1], 2], {3: 4}, np.zeros((2, 2)), b"a\0"]


@pytest.fixture(scope="module")
def calls(digits, digits_vmfb):
    """Each function with its valid arguments, and the names of its others."""
    loading = {"path": DIGITS}, "weights inputs outputs format overrides"
    compiling = "target tuned winograd precision input_layouts output_layouts"
    return [
        (netkiln.load, *loading),
        (netkiln.inspect, loading[0], f"{loading[1]} skip_ops max_feature_length stage"),
        (digits.compile, {}, f"{compiling} external_weights"),
        (digits.mlir, {}, f"stage {compiling}"),
        (digits.evaluate, {}, "feeds"),
        (digits.compile().save, {}, "path"),
        (Session, {"artifact": digits_vmfb}, "threads gpu"),
        (Session(digits_vmfb).run, {}, "feeds"),
        (lambda feed: digits.evaluate({"image": feed}), {}, "feed"),
        (TensorSpec, {"shape": ()}, "dtype"),
    ]


@pytest.mark.parametrize("nonsense", NONSENSE, ids=lambda x: type(x).__name__)
def test_nonsense_is_refused(calls, nonsense):
    for function, valid, others in calls:
        for name in *valid, *others.split():
            with pytest.raises(NetkilnError):
                function(**valid | {name: nonsense})
                pytest.fail(f"{function} took it as {name}")


class Viewable:
    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array


class Exportable:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_whatever_numpy_can_view_is_a_feed(digits_vmfb, image):
    session = Session(digits_vmfb, threads=np.int64(1), gpu=np.uint8(0))
    for feed in memoryview(image), Viewable(image), Exportable(image), image.tolist():
        assert_same(session.run({"image": feed}), session.run({"image": image}), 0, 0)


def test_pythons_numbers_take_the_type_of_the_input_if_they_fit():
    model = build_model({"x": np.uint8([0, 0])}, lambda b, x: [x + 1])
    assert model.evaluate({"x": [1, 254]})["y0"].tolist() == [2, 255]
    for feed in [1, 256], [1, 0.5], [np.int64(1)] * 2:
        with pytest.raises(NetkilnError, match="must be uint8"):
            model.evaluate({"x": feed})


def test_shapes_and_names_may_be_numpys(image):
    for described in tuple(np.int32(image.shape)), Viewable(image):
        model = netkiln.load(DIGITS, inputs={"image": described}, outputs=np.array(["logits"]))
        assert (model.inputs["image"].shape, *model.outputs) == (image.shape, "logits")

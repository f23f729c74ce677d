"""ONNX's operators on boxes, and torchvision's equivalents, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import netkiln
from onnx_models import model_of, normal, run_onnxruntime
from random_boxes import grid_boxes
from support import IMPORTER_PATHS, assert_same, runner

RANDOM = np.random.default_rng(0)
BOXES, ROIS = grid_boxes(RANDOM, (2, 90), 5), grid_boxes(RANDOM, [12], 12) * 12 - 2
IMAGES = RANDOM.integers(2, size=12)
FEEDS = {
    "boxes": BOXES,
    "scores": np.round(normal(2, 3, 90), 1),
    "limit": np.array([9]),
    "overlap": np.float32([1 / 3]),
    "least": np.float32([0.5]),
    "x": normal(2, 5, 9, 11),
    "rois": ROIS,
    "images": IMAGES,
    "numbered": np.float32(np.column_stack([IMAGES, ROIS])),
}
STORED = {"all": np.array([2**63 - 1]), "half": np.float32(0.5), "huge": np.float32([99])}
BINS = "output_height = 3, output_width = 2, spatial_scale = 0.75"
CASES = {
    "suppression": (
        17,
        """a = NonMaxSuppression(boxes, scores, all, half)
        b = NonMaxSuppression(boxes, scores, limit, overlap, least)
        c = NonMaxSuppression<center_point_box = 1>(boxes, scores, all, overlap, least)
        d = NonMaxSuppression(boxes, scores, limit)
        e = NonMaxSuppression(boxes, scores, limit, half, huge)
        f = NonMaxSuppression(boxes, scores)""",
    ),
    "regions": (
        16,
        f"""a = RoiAlign<{BINS}>(x, rois, images)
        b = RoiAlign<{BINS}, sampling_ratio = 3>(x, rois, images)
        c = RoiAlign<{BINS}, mode = "max">(x, rois, images)
        d = RoiAlign<coordinate_transformation_mode = "output_half_pixel">(x, rois, images)
        e = MaxRoiPool<pooled_shape = [3, 2], spatial_scale = 0.75>(x, numbered)""",
    ),
    "early regions": (10, f"a = RoiAlign<{BINS}>(x, rois, images)"),
}


def loaded(folder, opset, text):
    proto, feeds = model_of(opset, text, FEEDS, STORED)
    onnx.save(proto, folder / "model.onnx")
    return netkiln.load(folder / "model.onnx"), feeds, run_onnxruntime(proto, feeds)


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize("name", CASES)
def test_onnx(name, path, tmp_path):
    model, feeds, expected = loaded(tmp_path, *CASES[name])
    assert_same(runner(model, path)(feeds), expected)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("suppression", {"overlap": np.float32([1.5])}, "iou_threshold must lie between 0 and 1"),
        ("regions", {"images": IMAGES + 1}, "out of range for a batch of 2"),
        ("regions", {"rois": ROIS * 1e6}, "many times larger than the image"),
    ],
)
def test_a_wild_input_fails_the_run(name, change, message, tmp_path):
    model, feeds, _ = loaded(tmp_path, *CASES[name])
    with pytest.raises(netkiln.NetkilnError, match=message):
        model.evaluate(feeds | change)


def torchvision(folder, operator, feeds, *settings, results="%y : Tensor"):
    constants = "".join(
        f"  %c{at} : {type(x).__name__} = prim::Constant[value={x + 0}]()\n"
        for at, x in enumerate(settings)
    )
    arguments = ", ".join([*(f"%{x}" for x in feeds), *(f"%c{at}" for at in range(len(settings)))])
    (file := folder / "graph.txt").write_text(
        f"graph({', '.join(f'%{name} : Tensor' for name in feeds)}):\n{constants}"
        f"  {results} = torchvision::{operator}({arguments})\n  return (%y)\n"
    )
    (result,) = netkiln.load(file, inputs=feeds).evaluate(feeds).values()
    return result


def test_torchvisions_regions(tmp_path):
    feeds, (*_, expected) = (
        {n: FEEDS[n] for n in ("x", "numbered")},
        loaded(tmp_path, *CASES["regions"]),
    )
    actual = {
        "a": torchvision(tmp_path, "roi_align", feeds, 0.75, 3, 2, -1, True),
        "d": torchvision(tmp_path, "roi_align", feeds, 1.0, 1, 1, 0, False),
        "e": torchvision(
            tmp_path, "roi_pool", feeds, 0.75, 3, 2, results="%y : Tensor, %at : Tensor"
        ),
    }
    assert_same(actual, {name: expected[name] for name in actual})


@pytest.mark.parametrize(("threshold", "kept"), [(0.3, [1]), (float(np.float32(0.3)), [1, 0])])
def test_torchvisions_threshold_is_a_double(threshold, kept, tmp_path):
    """The overlap is 0.3 in float32, which is a little more than 0.3."""
    feeds = {"boxes": np.float32([[0, 0, 3, 1], [0, 0, 10, 1]]), "scores": np.float32([1, 2])}
    assert torchvision(tmp_path, "nms", feeds, threshold).tolist() == kept

"""Windows in every border mode and rank, and regions, against the standard's formulas."""

import numpy as np
import pytest

import netkiln
import nnef_formulas as formulas
from nnef_models import load_model, numbered
from support import IMPORTER_PATHS, PATHS, assert_same, runner

BORDERS = ["constant", "ignore", "replicate", "reflect", "reflect-even"]


def check(folder, path, feeds, expected, variables=None):
    """`expected` holds each expression's value."""
    model = load_model(folder, numbered(expected), feeds, variables)
    assert_same(runner(model, path)(feeds), {f"y{n}": y for n, y in enumerate(expected.values())})


def random_window(random, rank, border):
    """It fits an image of 4 or more, and reaches the image from every position."""
    size = random.integers(1, 4, rank)
    padding = [tuple(random.integers(-1 if k < 3 else 0, k, 2).tolist()) for k in size]
    dilation = [
        int(random.integers(1, 3)) if min(p) >= 0 and k == 2 else 1
        for k, p in zip(size, padding, strict=True)
    ]
    stride = random.integers(1, 4, rank).tolist()
    return formulas.Window(size.tolist(), padding, stride, dilation, border)


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize("border", BORDERS)
def test_pools_and_their_reverses(border, path, tmp_path):
    random, feeds, expected = np.random.default_rng(BORDERS.index(border)), {}, {}
    for rank in 1, 2, 4:
        window = random_window(random, rank, border)
        x = random.standard_normal(random.integers(4, 7, rank), np.float32) - 1
        small = random.standard_normal(window.positions(x.shape), np.float32)
        index = random.integers(0, np.prod(window.size), small.shape, np.int32)
        feeds |= {f"x{rank}": x, f"small{rank}": small, f"index{rank}": index}
        forward = f"size = {window.size}, {window}"
        reverse = f"{forward}, output_shape = {list(x.shape)}"
        expected |= {
            f"max_pool(x{rank}, {forward})": formulas.pool(np.max, x, window),
            f"avg_pool(x{rank}, {forward})": formulas.pool(np.mean, x, window),
            f"box(x{rank}, {forward})": formulas.pool(np.sum, x, window),
            f"argmax_pool(x{rank}, {forward})": formulas.argmax_pool(x, window),
            f"sample(x{rank}, index{rank}, {forward})": formulas.sample(x, index, window),
            f"debox(small{rank}, {reverse})": formulas.debox(small, window, x.shape),
        }
        if border == "constant":
            spread = formulas.desample(small, index, window, x.shape)
            expected[f"desample(small{rank}, index{rank}, {reverse})"] = spread
    check(tmp_path, path, feeds, expected)


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize("border", BORDERS)
def test_convolutions_of_any_rank(border, path, tmp_path):
    random, feeds, filters, expected = np.random.default_rng(BORDERS.index(border)), {}, {}, {}
    for rank in 0, 1, 2, 4:
        window = random_window(random, rank, border)
        x = random.standard_normal((2, 3, *random.integers(4, 6, rank)), np.float32)
        small = random.standard_normal((2, 2, *window.positions(x.shape[2:])), np.float32)
        w = filters[f"w{rank}"] = random.standard_normal((2, 3, *window.size), np.float32)
        feeds |= {f"x{rank}": x, f"small{rank}": small}
        reverse = f"deconv(small{rank}, w{rank}, {window}, output_shape = {list(x.shape)})"
        expected[f"conv(x{rank}, w{rank}, {window})"] = formulas.conv(x, w, window)
        expected[reverse] = formulas.deconv(small, w, window, x.shape[2:])
    check(tmp_path, path, feeds, expected, filters)


def test_the_first_maximum_wins(tmp_path):
    feeds = {"x": np.float32([1, 5, 5, 2, 7, 7])}
    model = load_model(tmp_path, "y, yi = max_pool_with_index(x, size = [3], stride = [3]);", feeds)
    for path in PATHS:
        assert_same(runner(model, path)(feeds), {"y": np.float32([5, 7]), "yi": np.int32([1, 1])})


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_regions(rank, path, tmp_path):
    random, size = np.random.default_rng(rank), [3, 2, 2][:rank]
    x = random.standard_normal((2, 3, *[9] * rank), np.float32)
    rois = np.hstack([random.integers(0, 3, (4, rank)), random.integers(5, 10, (4, rank))])
    feeds = {"x": x, "rois": np.float32(rois), "images": np.int32([1, 0, 0, 1])}
    operands, expected = f"x, rois, images, output_size = {size}", {}
    for method in "symmetric", "asymmetric", "aligned":
        samples = formulas.roi_resample(*feeds.values(), size, method)
        expected[f"roi_resample({operands}, method = '{method}')"] = samples
    fine = formulas.roi_resample(*feeds.values(), [2 * n for n in size], "symmetric")
    steps = [1, 1, *[2] * rank]
    cell = formulas.Window(steps, [(0, 0)] * x.ndim, steps, [1] * x.ndim, "constant")
    for kind, reduce in ("avg", np.mean), ("max", np.max):
        aligned = f"{kind}_roi_align({operands}, sampling_rate = {[2] * rank})"
        expected[aligned] = formulas.pool(reduce, fine, cell)
        expected[f"{kind}_roi_pool({operands})"] = formulas.roi_pool(reduce, *feeds.values(), size)
    check(tmp_path, path, feeds, expected)


@pytest.mark.parametrize("path", IMPORTER_PATHS)
def test_a_region_stays_within_its_image(path, tmp_path):
    x = np.arange(8, dtype=np.float32).reshape(2, 1, 4)
    feeds = {"x": x, "rois": np.float32([[-9, 99], [3, 1]]), "images": np.int32([0, 1])}
    model = load_model(tmp_path, "y = max_roi_pool(x, rois, images, output_size = [2]);", feeds)
    run = runner(model, path)
    assert run(feeds)["y"].tolist() == [[[1, 3]], [[0, 0]]]
    with pytest.raises(netkiln.NetkilnError, match="index"):
        run(feeds | {"images": np.int32([0, 2])})

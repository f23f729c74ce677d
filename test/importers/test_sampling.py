"""Sampling at the points of a grid, against ONNX Runtime and PyTorch."""

import importlib.util
import itertools

import numpy as np
import onnx
import pytest

import netkiln
from onnx_models import model_of, normal, run_onnxruntime
from support import assert_same, needs, runner, slow

PADDINGS = "zeros", "border", "reflection"
IMAGE = normal(2, 3, 4, 8)
SPOILED = np.where(np.arange(8) == 0, np.float32(np.nan), IMAGE)
FEEDS = {
    "image": IMAGE, "grid": normal(2, 5, 3, 2) * 1.5, "ties": np.round(normal(2, 6, 7, 2) * 12) / 8,
    "volume": normal(1, 2, 3, 4, 5), "points": normal(1, 2, 3, 4, 3), "dot": normal(2, 3, 1, 1),
    "spoiled": SPOILED, "far": np.full((2, 1, 1, 2), -3, np.float32),
    "plane": normal(2, 2, 3), "space": normal(1, 3, 4), "lengths": np.array([0, 2, 1]),
}  # fmt: skip
STORED = {
    "flat": np.array([2, 1, 3, 4]),
    "deep": np.array([1, 1, 2, 3, 4]),
    "thin": np.array([2, 1, 1, 4]),
}


def samplings(x, grid, modes, corners=(0, 1)):
    return " ".join(
        f'{x}_{grid}_{mode}_{padding}{aligns} = GridSample<mode = "{mode}", '
        f'padding_mode = "{padding}", align_corners = {aligns}>({x}, {grid})'
        for mode, padding, aligns in itertools.product(modes, PADDINGS, corners)
    )


CASES = {
    "images": samplings("image", "grid", ["linear", "nearest", "cubic"]),
    "ties": samplings("image", "ties", ["nearest"]),
    "volumes": samplings("volume", "points", ["linear", "nearest"], [0]),
    "one cell": samplings("dot", "grid", ["linear"]),
    "others": """
        a = AffineGrid(plane, flat) b = AffineGrid<align_corners = 1>(space, deep)
        c = AffineGrid<align_corners = 1>(plane, thin) d = AffineGrid(plane, thin)
        e = GridSample(spoiled, far) f = com.microsoft.GridSample<mode = "bicubic">(image, grid)
        g = GridSample<mode = "nearest", padding_mode = "reflection">(image, ties)
        h = ReverseSequence(image, lengths)""",
}


@pytest.mark.parametrize(
    ("name", "path"),
    [*((name, "evaluator") for name in CASES), slow("others", "kernels")],
)
def test_onnx(name, path, tmp_path):
    proto, feeds = model_of(20, CASES[name], FEEDS, STORED)
    onnx.save(proto, tmp_path / "model.onnx")
    model = netkiln.load(tmp_path / "model.onnx")
    assert_same(runner(model, path)(feeds), run_onnxruntime(proto, feeds))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_pytorch_with_symbols(tmp_path):
    needs(importlib.util.find_spec("torch"), "torch")
    import torch

    functional = torch.nn.functional

    class Warp(torch.nn.Module):
        def forward(self, image, ties, plane):
            results = []
            for aligns in [False, True]:
                results.append(functional.affine_grid(plane, image.shape, aligns))
                for mode in ["bilinear", "nearest", "bicubic"]:
                    for padding in ["zeros", "border", "reflection"]:
                        results.append(functional.grid_sample(image, ties, mode, padding, aligns))
            return results

    feeds = {name: FEEDS[name] for name in ("image", "ties", "plane")}
    tensors = tuple(map(torch.from_numpy, feeds.values()))
    torch.jit.trace(Warp(), tensors, strict=False).save(tmp_path / "model.pt")
    shapes = {"image": ("n", 3, "h", "w"), "ties": ("n", "rows", 7, 2), "plane": ("n", 2, 3)}
    outputs = netkiln.load(tmp_path / "model.pt", inputs=shapes).evaluate(feeds)
    expected = (y.numpy() for y in Warp()(*tensors))
    assert_same(outputs, dict(zip(outputs, expected, strict=True)))


def test_tract_moves_a_point_to_the_border(tmp_path):
    (tmp_path / "graph.nnef").write_text("""version 1.0;
        extension tract_registry tract_core;
        graph g(image, grid) -> (y) {
            image = external(shape = [2, 3, 4, 8]);
            grid = external(shape = [2, 5, 3, 2]);
            y = tract_core_grid_sample(image, grid, mode = 'bicubic', padding_mode = 'border',
                                       align_corners = true);
        }""")
    text = 'y = GridSample<mode = "cubic", padding_mode = "border", align_corners = 1>(image, grid)'
    expected = run_onnxruntime(*model_of(20, text, FEEDS | {"grid": FEEDS["grid"].clip(-1, 1)}))
    assert_same(netkiln.load(tmp_path).evaluate({"image": IMAGE, "grid": FEEDS["grid"]}), expected)

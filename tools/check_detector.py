"""Compiles a Caffe2 detector with seeded weights, and holds it to the evaluator and to Caffe2.

A difference in the last bit can change which box is kept, or which code a number gets, and with it
all that follows. So the reference is compared wherever such a choice is next, and goes on from the
artifact's values. Every operator is still compared.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import netkiln
from caffe2_writer import Caffe2Writer
from netkiln.importers.caffe2.files import find_net, read_net
from netkiln.importers.caffe2.net import Net
from netkiln.importers.caffe2.seeded import seeded_init_net
from netkiln.support import Array
from record_caffe2 import run_in_caffe2

_RANKING = "GenerateProposals", "BoxWithNMSLimit"  # by the scores in their first input
_CHOOSING = *_RANKING, "Int8Quantize"
_TOLERANCE = 1e-4  # of a tensor's largest magnitude
_GIVEN = "/given"


def picture(shape: tuple[int, ...]) -> Array:
    """Patches of colour under some noise, so that regions differ."""
    random, (batch, channels, height, width) = np.random.default_rng(0), shape
    patches = random.uniform(0, 1, (batch, channels, height // 32 + 1, width // 32 + 1))
    pixels = patches.repeat(32, 2).repeat(32, 3)[..., :height, :width]
    return (0.8 * pixels + random.uniform(0, 0.2, shape)).astype(np.float32)


def feeds_for(model: netkiln.Model, net: Net) -> dict[str, Array]:
    """An int8 net takes pixels up to 255. With seeded floats, 8 lets some classes stand out."""
    shape = model.inputs["data"].shape
    is_quantized = any(op.type == "Int8Quantize" for op in net.operators)
    info = np.tile(np.array([*shape[2:], 1], np.float32), (shape[0], 1))
    return {"data": picture(shape) * (255 if is_quantized else 8), "im_info": info}


def write_in_stages(source: Path, net: Net, joints: list[str], folder: Path) -> Path:
    """A model with the seeded weights written out, in which each joint is read from an input."""
    writer, (init, inputs) = Caffe2Writer(), seeded_init_net(net, source)
    drawn = [op.name for op in init.operators if op.type == "UniformFill" and op.name not in inputs]
    writer.init.op.extend(op.proto for op in init.operators if op.type != "UniformFill")
    if drawn:
        for name, array in netkiln.load(source, netkiln.SEEDED, outputs=drawn).evaluate({}).items():
            writer.weight(array, name)
    for op in net.operators:
        writer.predict.op.append(op.proto)
        writer.predict.op[-1].input[:] = (name + _GIVEN * (name in joints) for name in op.inputs)
    return writer.save(folder, *dict.fromkeys([*joints, *net.external_outputs]))


def without_ties(scores: Array) -> Array:
    """Caffe2 leaves the order of equal scores to `std::sort`, and netkiln takes the first.

    This lowers the later ones by the least amount, along the columns of a matrix.
    """
    if scores.ndim == 2:
        return without_ties(scores.T.ravel()).reshape(scores.T.shape).T.copy()
    order, places = np.argsort(-scores.ravel(), kind="stable"), np.arange(scores.size)
    bits = scores.ravel().view(np.int32).copy()
    bits[order] = np.maximum(np.minimum.accumulate(bits[order] + places) - places, 0)
    return bits.view(np.float32).reshape(scores.shape)


def agree(actual: dict[str, Array], expected: dict[str, Array], reference: str) -> bool:
    verdicts = []
    for name, want in expected.items():
        got, error = actual[name], np.inf
        if got.shape == want.shape:
            error = np.abs(got - want).max() / max(np.abs(want).max(), 1)
        verdicts.append(error <= _TOLERANCE)
        verdict = "ok" if verdicts[-1] else "WRONG"
        print(f"  {verdict:5} {name} {want.shape}: {error:.1e} from {reference}")
    return all(verdicts)


def check(source: Path, size: int | None, target: str, python: Path | None) -> bool:
    net = read_net(find_net(source, "predict_net") or source)
    read = (name for op in net.operators if op.type in _CHOOSING for name in op.inputs)
    made = (name for op in net.operators if op.type in _RANKING for name in op.outputs)
    used = {name for op in net.operators for name in op.inputs}
    joints = sorted({*read, *made} & net.written() & used)
    inputs = {"data": (1, 3, size, size)} if size else {}
    outputs = [*dict.fromkeys([*joints, *net.external_outputs])]
    model = netkiln.load(source, netkiln.SEEDED, inputs=inputs, outputs=outputs)
    feeds = feeds_for(model, net)
    actual = netkiln.Session(model.compile(target)).run(feeds)
    scores, classes = (len(set(actual[name])) for name in ("score_nms", "class_nms"))
    print(f"{source.name}: {len(actual['bbox_nms'])} boxes, {scores} scores, {classes} classes")
    if scores < 2:
        print("  WRONG: those are too few to compare")
        return False
    feeds |= {name + _GIVEN: actual[name] for name in joints}
    with tempfile.TemporaryDirectory() as folder:
        staged = write_in_stages(source, net, joints, Path(folder))
        passes = agree(actual, netkiln.load(staged, inputs=feeds).evaluate(feeds), "the evaluator")
        if python:
            ranked = (op.inputs[0] + _GIVEN for op in net.operators if op.type in _RANKING)
            feeds |= {name: without_ties(feeds[name]) for name in ranked}
            passes &= agree(actual, run_in_caffe2(python, staged, feeds), "Caffe2")
    return passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="folders with a shapes.json")
    parser.add_argument("--caffe2", type=Path, help="an interpreter that can import caffe2")
    parser.add_argument(
        "--size", type=int, help="the side of the image, if not that in shapes.json"
    )
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    verdicts = [
        check(model, options.size, options.target, options.caffe2) for model in options.models
    ]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()

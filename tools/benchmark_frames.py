"""Times classifiers from a frame of bytes (`images=`) against the same from a prepared tensor."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import netkiln
from networks import IMAGE_SHAPE, build_network
from timing import interleaved_medians

_IMAGE = netkiln.Image(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_SESSIONS = 4  # of each artifact, since where its weights lie in memory changes its time


def _milliseconds(model: netkiln.Model, frame: np.ndarray, tensor: np.ndarray) -> list[float]:
    """From the frame, and from the tensor."""
    ways = (model.compile(images={"data": _IMAGE}), frame), (model.compile(), tensor)
    runs = {
        f"{way} {number}": partial(netkiln.Session(artifact, threads=1).run, {"data": x})
        for number in range(_SESSIONS)
        for way, (artifact, x) in enumerate(ways)
    }
    medians = list(interleaved_medians(runs, seconds=20).values())
    return [1000 * statistics.mean(medians[way :: len(ways)]) for way in range(len(ways))]


def main() -> None:
    channels, *pixels = IMAGE_SHAPE
    frames = np.random.default_rng(0).integers(0, 256, (5, 1, *pixels, channels), np.uint8)
    tensors = np.moveaxis(_IMAGE.prepare(frames), -1, -3).copy()
    for name in "resnet18", "mobilenet_v2":
        net, logits = build_network(name)
        with tempfile.TemporaryDirectory() as folder:
            floats = netkiln.load(net.save(Path(folder), logits), inputs={"data": tensors[0]})
        int8 = floats.quantize(list(tensors), tolerance=np.inf)
        for numbers, model in ("float32", floats), ("int8", int8):
            from_frame, from_tensor = _milliseconds(model, frames[0], tensors[0])
            ratio = from_frame / from_tensor
            print(f"{name}, {numbers}: {from_frame:.2f} ms / {from_tensor:.2f} ms = {ratio:.3f}")


if __name__ == "__main__":
    main()

"""Times `Session.run` on a model so small that only the cost of a call is left."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import netkiln
from caffe2_writer import Caffe2Writer
from timing import interleaved_medians

_WIDTHS = 64, 128, 10


def main() -> None:
    net, random = Caffe2Writer(), np.random.default_rng(0)

    def layer(x: str, inputs: int, outputs: int) -> str:
        arrays = (
            random.standard_normal(shape, np.float32) for shape in ((outputs, inputs), outputs)
        )
        return net.op("FC", x, *map(net.weight, arrays))

    logits = layer(net.op("Relu", layer("data", *_WIDTHS[:2])), *_WIDTHS[1:])
    feeds = {"data": np.ones((1, _WIDTHS[0]), np.float32)}
    with tempfile.TemporaryDirectory() as folder:
        artifact = netkiln.load(net.save(Path(folder), logits), inputs=feeds).compile()
    runs = {
        f"{n} thread(s)": partial(netkiln.Session(artifact, threads=n).run, feeds) for n in (1, 2)
    }
    for name, median in interleaved_medians(runs, seconds=3).items():
        print(f"two-layer MLP, {name}: {median * 1e6:.0f} microseconds a call")


if __name__ == "__main__":
    main()

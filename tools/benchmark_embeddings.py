"""Times a DLRM-shaped net at two table sizes. Time should follow the look-ups, not the tables."""

import argparse
import itertools
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import netkiln
from caffe2_writer import Caffe2Writer
from netkiln.support import Array
from timing import interleaved_medians

_TABLES, _WIDTH, _DENSE_FEATURES = 8, 32, 13
_SIZES = 100_000, 1_000_000
_REQUESTS = 64  # distinct ones, taken in turn, so that a run's rows are not in cache from the last


def dlrm(rows: int) -> tuple[Caffe2Writer, str]:
    net, random = Caffe2Writer(), np.random.default_rng(0)

    def mlp(x: str, *widths: int) -> str:
        for inputs, outputs in itertools.pairwise(widths):
            weights = random.standard_normal((outputs, inputs), np.float32) / math.sqrt(inputs)
            x = net.op("FC", x, net.weight(weights), net.weight(np.zeros(outputs, np.float32)))
            x = net.op("Relu" if outputs > 1 else "Sigmoid", x)
        return x

    def bags(number: int) -> str:
        codes = random.integers(0, 256, (rows, _WIDTH), np.uint8)
        scale_and_bias = np.tile(np.array([1 / 2560, -0.05], np.float32), (rows, 1))
        table = net.weight(np.hstack([codes, scale_and_bias.view(np.uint8)]))
        return net.op("SparseLengthsSumFused8BitRowwise", table, f"ids{number}", f"lengths{number}")

    bottom = mlp("dense", _DENSE_FEATURES, 64, _WIDTH)
    features = net.op("Concat", bottom, *map(bags, range(_TABLES)), axis=1, add_axis=1)
    pairs = net.op("Flatten", net.op("BatchMatMul", features, features, trans_b=1))
    return net, mlp(net.op("Concat", bottom, pairs, axis=1), _WIDTH + (_TABLES + 1) ** 2, 256, 1)


def request(seed: int, rows: int, batch: int, lookups: int) -> dict[str, Array]:
    random = np.random.default_rng(seed)
    feeds: dict[str, Array] = {"dense": random.random((batch, _DENSE_FEATURES), np.float32)}
    for number in range(_TABLES):
        feeds[f"ids{number}"] = random.integers(0, rows, batch * lookups)
        feeds[f"lengths{number}"] = np.full(batch, lookups, np.int32)
    return feeds


def contender(rows: int, arguments: argparse.Namespace, folder: Path) -> Callable[[], object]:
    requests = [request(n, rows, arguments.batch, arguments.lookups) for n in range(_REQUESTS)]
    net, output = dlrm(rows)
    model, artifact = netkiln.load(net.save(folder, output), inputs=requests[0]), folder / "a.vmfb"
    model.compile().save(artifact)
    session = netkiln.Session(artifact, threads=arguments.threads)
    error = np.abs(session.run(requests[0])[output] - model.evaluate(requests[0])[output]).max()
    print(f"{rows:,} rows a table: {artifact.stat().st_size / 1e6:.0f} MB, error {error:.0e}")
    if not error <= 1e-4:
        sys.exit("the compiled net differs from the evaluator")
    for feeds in requests:  # pages the tables in
        session.run(feeds)
    turns = itertools.cycle(requests)
    return lambda: session.run(next(turns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--lookups", type=int, default=20, help="per example and table")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = {str(rows): contender(rows, arguments, Path(folder, str(rows))) for rows in _SIZES}
        small, large = interleaved_medians(runs, arguments.seconds).values()
    print(f"{small * 1000:.3f} ms and {large * 1000:.3f} ms; ratio {large / small:.2f}")


if __name__ == "__main__":
    main()

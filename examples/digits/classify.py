"""Runs a compiled digit classifier on digits that it was not trained on."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

import netkiln


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact", type=Path, help="from `netkiln compile examples/digits`")
    session = netkiln.Session(parser.parse_args().artifact, threads=1)
    with np.load(Path(__file__).with_name("held_out.npz")) as digits:
        images, labels = digits["images"].astype(np.float32), digits["labels"]

    guesses, seconds = [], []
    for image in images:
        start = time.perf_counter()
        probabilities = session.run({"image": image[None]})["probabilities"]
        seconds.append(time.perf_counter() - start)
        guesses.append(probabilities.argmax())
    print(f"accuracy: {np.mean(labels == guesses):.1%} of {len(labels)} held-out digits")
    print(f"latency: {statistics.median(seconds) * 1e6:.0f} microseconds a digit (median)")


if __name__ == "__main__":
    main()

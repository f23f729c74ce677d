"""Holds Silero VAD's `silero_vad.jit`, compiled as it is, to PyTorch over streams of chunks.

The file is in the wheel that `pip download --no-deps silero-vad` fetches.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import torch

import netkiln

CHUNK_SIZES = {16000: 512, 8000: 256}
TOLERANCE = 1e-4


def voice(rate: int, count: int) -> np.ndarray:
    """Noise with bursts of a gliding vowel, which the model takes for speech."""
    time = np.arange(count) / rate
    pitch = 120 + 30 * np.sin(2 * np.pi * 1.3 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    formants = 500 + 200 * np.sin(2 * np.pi * 3 * time), 1400 + 400 * np.cos(5 * np.pi * time), 2600
    vowel = sum(
        np.sin(k * phase) / (1 + ((k * pitch - formant) / 90) ** 2) / k
        for k in range(1, 25)
        for formant in formants
    )
    noise = np.random.default_rng(0).normal(0, 0.002, count)
    return np.asarray(vowel * np.sin(2 * np.pi * time).clip(0) + noise, np.float32)


def matches(path: Path, rate: int, target: str) -> bool:
    size = CHUNK_SIZES[rate]
    chunks = voice(rate, 100 * size).reshape(-1, 1, size)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        original = torch.jit.load(path)
        expected = np.array([original(torch.from_numpy(x), rate).numpy() for x in chunks])
    model = netkiln.load(path, inputs={"x": (1, size), "sr": rate})
    session, errors = netkiln.Session(model.compile(target)), []
    for _ in range(2):
        actual = np.array([session.run({"x": x})["output"] for x in chunks])
        errors.append(np.abs(actual - expected).max())
        session.reset()
    print(
        f"{rate} Hz: probabilities from {expected.min():.3f} to {expected.max():.3f} differ by "
        f"{errors[0]:.1e}, and by {errors[1]:.1e} after a reset"
    )
    return all(error <= TOLERANCE for error in errors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--target", default="cpu")
    arguments = parser.parse_args()
    results = [matches(arguments.path, rate, arguments.target) for rate in CHUNK_SIZES]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())

"""Times GPU artifacts of a torchvision classifier against PyTorch, and compares outputs."""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torchvision

import netkiln
from timing import interleaved_medians

_TOLERANCE = 1e-4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", help="as torchvision names it, such as resnet50")
    parser.add_argument("weights", type=Path, help="the .safetensors file that was compiled")
    parser.add_argument("artifacts", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=10, help="of timing, per shape")
    given = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False  # float32, as in the artifacts
    network = torchvision.models.get_model(given.network).eval().cuda()
    network.load_state_dict(safetensors.torch.load_file(given.weights))
    sessions = {path.name: netkiln.Session(path) for path in given.artifacts}

    errors = []
    for inputs in next(iter(sessions.values())).input_choices:
        ((name, spec),) = inputs.items()
        image = np.random.default_rng(0).standard_normal(spec.shape, np.float32)

        def pytorch(image: np.ndarray = image) -> np.ndarray:
            with torch.inference_mode():
                return np.asarray(network(torch.from_numpy(image).cuda()).cpu())

        calls = {label: partial(session.run, {name: image}) for label, session in sessions.items()}
        expected, times = pytorch(), interleaved_medians({"": pytorch, **calls}, given.seconds)
        print(f"{spec}: PyTorch {torch.__version__} takes {times[''] * 1000:.2f} ms")
        for label, call in calls.items():
            (logits,) = call().values()
            errors.append(np.abs(logits - expected).max() / np.abs(expected).max())
            milliseconds, ratio = times[label] * 1000, times[label] / times[""]
            print(f"  {label}: {milliseconds:.2f} ms, ratio {ratio:.2f}, error {errors[-1]:.0e}")
    if not np.max(errors) <= _TOLERANCE:
        sys.exit(f"outputs differ by more than {_TOLERANCE}")


if __name__ == "__main__":
    main()

"""Records what PyTorch computes for test/kit/flexflow_cases.py. Needs torch."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch


def main() -> None:
    cases = runpy.run_path(str(Path(__file__).parents[1] / "test" / "kit" / "flexflow_cases.py"))
    library = SimpleNamespace(**vars(torch), F=torch.nn.functional)
    recorded = {}
    for name, case in cases["CASES"].items():
        weights = {key: torch.tensor(array) for key, array in case.state_dict.items()}
        results = case.reference(library, weights, *map(torch.tensor, case.feeds.values()))
        for position, result in enumerate(results if isinstance(results, tuple) else [results]):
            recorded[f"{name}.{position}"] = result.numpy()
    np.savez_compressed(cases["RECORDED"], **recorded)


if __name__ == "__main__":
    main()

"""Records the graphs of test/kit/torchscript_cases.py, and PyTorch's results. Needs torch."""

import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

TESTS = Path(__file__).parents[1] / "test"


def main() -> None:
    sys.path.append(str(TESTS / "kit"))
    cases, recorded = import_module("torchscript_cases"), dict[str, Any]()
    for name in cases.CASES:
        script, inputs, results = cases.build(name)
        text = script.inlined_graph.str(print_source_ranges=False)
        names = re.findall(r"%(\S+) : (?!__torch__)", text.partition("):\n")[0])
        weights = script.state_dict() if hasattr(script, "state_dict") else {}
        recorded[f"{name}/text"] = np.array(text.encode())
        recorded |= {f"{name}/inputs/{key}": x for key, x in zip(names, inputs, strict=True)}
        recorded |= {f"{name}/weights/{key}": x.numpy() for key, x in weights.items()}
        recorded |= {f"{name}/results/{at}": y for at, y in enumerate(results)}
    np.savez_compressed(TESTS / "data" / "torchscript.npz", **recorded)


if __name__ == "__main__":
    main()

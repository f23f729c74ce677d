"""Records the archives of test/kit/export_cases.py, and PyTorch's results. Needs torch."""

import copy
import io
import re
import sys
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from netkiln.live.tensors import arrays_in
from netkiln.support import Array

TESTS = Path(__file__).parents[1] / "test"


def _archive(program: Any) -> Array:
    """Without this machine's folders, and without the example, which is a pickle."""
    torch.export.save(program, saved := io.BytesIO())
    with zipfile.ZipFile(saved) as original, zipfile.ZipFile(kept := io.BytesIO(), "w") as copied:
        for name in (name for name in original.namelist() if "sample_inputs" not in name):
            member = original.read(name)
            if name.endswith(".json"):
                member = re.sub(rb'File \\"/[^"]*?/(?=torch/|[^/"]*\\")', rb'File \\"', member)
            copied.writestr(zipfile.ZipInfo(name), member)
    return np.frombuffer(kept.getvalue(), np.uint8)


def main() -> None:
    sys.path.append(str(TESTS / "kit"))
    recorded: dict[str, Any] = {}
    for name, make in import_module("export_cases").CASES.items():
        torch.manual_seed(0)
        module, runs, varying = make()
        program = torch.export.export(copy.deepcopy(module.eval()), runs[0], dynamic_shapes=varying)
        recorded[f"{name}/exported"] = _archive(program)
        recorded[f"{name}/core"] = _archive(program.run_decompositions())
        for number, arguments in enumerate(runs):
            tensors = [x for x in pytree.tree_leaves(arguments) if torch.is_tensor(x)]
            for role, result in ("inputs", tensors), ("results", module(*arguments)):
                arrays = enumerate(arrays_in(result))
                recorded |= {f"{name}/{number}/{role}/{at}": x for at, x in arrays}
    np.savez_compressed(TESTS / "data" / "export.npz", **recorded)


if __name__ == "__main__":
    main()

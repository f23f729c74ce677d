"""Records what the real Caffe2 runtime computes for the nets in test/kit/caffe2_*cases.py.

The runtime last shipped in torch 1.8.1, which needs Python 3.8; docs/extending.md has the steps.
"""

import argparse
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np

from netkiln.support import Array

_TESTS = Path(__file__).parent.parent / "test"

# Runs under the old interpreter, in a folder with a model and its inputs.
_RUN_IN_CAFFE2 = """
import os
import numpy as np
from caffe2.proto.caffe2_pb2 import NetDef
from caffe2.python import workspace

def read(name):
    return NetDef.FromString(open(name, "rb").read())

def fetch(name):
    try:
        return workspace.FetchBlob(name)
    except TypeError:
        return workspace.FetchInt8Blob(name).data

if os.path.exists("init_net.pb"):
    workspace.RunNetOnce(read("init_net.pb"))
for name, array in np.load("inputs.npz").items():
    workspace.FeedBlob(name, array)
predict = read("predict_net.pb")
outputs = list(predict.external_output)
del predict.external_output[:]
workspace.RunNetOnce(predict)
np.savez("outputs.npz", **{name: fetch(name) for name in outputs})
"""


def run_in_caffe2(python: Path, folder: Path, feeds: dict[str, Array]) -> dict[str, Array]:
    np.savez(folder / "inputs.npz", allow_pickle=False, **feeds)
    subprocess.run([python.absolute(), "-c", _RUN_IN_CAFFE2], cwd=folder, check=True)
    with np.load(folder / "outputs.npz") as outputs:
        return dict(outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="an interpreter that can import caffe2")
    parser.add_argument("cases", nargs="*", help="by default all")
    options = parser.parse_args()
    sys.path.append(str(_TESTS / "kit"))
    cases = import_module("caffe2_cases").CASES | import_module("caffe2_flow_cases").CASES
    for name in options.cases or cases:
        case = cases[name]()
        with tempfile.TemporaryDirectory() as folder:
            outputs = run_in_caffe2(options.python, case.write(Path(folder)), case.feeds)
        np.savez_compressed(_TESTS / f"data/caffe2/{name}.npz", allow_pickle=False, **outputs)


if __name__ == "__main__":
    main()

"""The recorded archives of export_cases.py, and edited copies. They need no PyTorch."""

import functools
import io
import json
import zipfile
from pathlib import Path

import numpy as np

FORMS = "exported", "core"
PROGRAM = "archive/models/model.json"


@functools.cache
def _recorded():
    with np.load(Path(__file__).parents[1] / "data/export.npz") as file:
        return dict(file)


CASES = [key.removesuffix("/core") for key in _recorded() if key.endswith("/core")]


def members_of(case, form="exported"):
    with zipfile.ZipFile(io.BytesIO(_recorded()[f"{case}/{form}"])) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def written(members, path):
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return path


def archive(folder, case, form="exported", edit=None, member=PROGRAM):
    """`edit` changes a member's JSON in place."""
    members = members_of(case, form)
    if edit:
        edit(tree := json.loads(members[member]))
        members[member] = json.dumps(tree)
    return written(members, folder / "model.pt2")


def runs_of(case):
    """The inputs and PyTorch's results of each run, as lists."""

    def arrays(prefix):
        return [x for key, x in _recorded().items() if key.startswith(prefix)]

    runs = ((arrays(f"{case}/{n}/inputs/"), arrays(f"{case}/{n}/results/")) for n in range(9))
    return [run for run in runs if run[0]]

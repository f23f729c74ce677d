"""The arrays that a command feeds to a model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np
import typer

from netkiln.cli.arguments import assignments
from netkiln.support import Array, NetkilnError, TensorSpec, is_float
from netkiln.support.arrays import read_arrays

InputFiles: TypeAlias = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="NAME=FILE.npy", help="One input; may be repeated."),
]
InputArchive: TypeAlias = Annotated[
    Path | None, typer.Option("--inputs", metavar="FILE.npz", help="Inputs by name.")
]


def read_feeds(files: list[str] | None, archive: Path | None) -> dict[str, Array]:
    feeds: dict[str, Array] = {}
    if archive is not None:
        arrays = read_arrays(archive)
        if not isinstance(arrays, dict):
            raise NetkilnError(f"{archive} is one array; pass it as --input NAME={archive}")
        feeds |= arrays
    for name, path in assignments("--input", files, "image.npy").items():
        array = read_arrays(Path(path))
        if isinstance(array, dict):
            raise NetkilnError(f"{path} is an archive of arrays; pass it as --inputs {path}")
        feeds[name] = array
    return feeds


def placeholder_feeds(inputs: Mapping[str, TensorSpec]) -> dict[str, Array]:
    random = np.random.default_rng(0)
    return {
        name: np.asarray(random.standard_normal(spec.shape) * (is_float(spec.dtype)), spec.dtype)
        for name, spec in inputs.items()
    }

"""The arrays that a command feeds to a model."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np
import typer

from netkiln.cli.arguments import assignments
from netkiln.support import Array, NetkilnError, TensorSpec, is_float
from netkiln.support.arrays import read_arrays
from netkiln.support.sizes import name_of, symbols_in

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
    for name, path in assignments("--input", files, of_paths=True).items():
        array = read_arrays(Path(path))
        if isinstance(array, dict):
            raise NetkilnError(f"{path} is an archive of arrays; pass it as --inputs {path}")
        feeds[name] = array
    return feeds


def placeholder_feeds(
    inputs: Mapping[str, TensorSpec], given: Mapping[str, Array], sizes: Mapping[str, int]
) -> dict[str, Array]:
    """Completes the given arrays. Their shapes, or else `sizes`, say what the symbols are."""
    shapes = (zip(inputs[n].shape, given[n].shape, strict=False) for n in inputs.keys() & given)
    values = {**sizes, **{name_of(size): extent for pairs in shapes for size, extent in pairs}}
    specs = {name: spec.at(values) for name, spec in inputs.items()}
    for name in symbols_in(*(size for spec in specs.values() for size in spec.shape)):
        raise NetkilnError(
            f"{name!r} is a symbol; give it a value, as in --size {shlex.quote(f'{name}=1')}"
        )
    random = np.random.default_rng(0)
    return {
        name: np.asarray(random.standard_normal(spec.shape) * (is_float(spec.dtype)), spec.dtype)
        for name, spec in specs.items()
    } | {**given}

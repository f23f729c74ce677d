"""From a user's arguments to what an importer is asked."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from netkiln._errors import concerning, require
from netkiln._files import PathLike
from netkiln._specs import Array, Seeded, Shape, TensorSpec
from netkiln.importers import Request

InputDescription: TypeAlias = TensorSpec | Array | np.generic | Sequence[int]
Inputs: TypeAlias = Mapping[str, InputDescription]
Overrides: TypeAlias = Mapping[str, Mapping[str, object]] | None


def requests_for(
    path: PathLike,
    weights: PathLike | Seeded | None,
    inputs: Inputs | Sequence[Inputs] | None,
    outputs: Sequence[str] | None,
    overrides: Overrides,
) -> list[Request]:
    """Checks a user's arguments. There is a request for each set of input shapes."""
    choices: Sequence[Any] = (
        inputs if isinstance(inputs, list | tuple) else [{} if inputs is None else inputs]
    )
    require(
        choices and all(isinstance(choice, Mapping) for choice in choices),
        "inputs must be a dict from names to shapes, or a list of such dicts",
    )
    require(
        outputs is None or (outputs and not isinstance(outputs, str)),
        "outputs must be a list of one or more names",
    )
    require(
        isinstance(overrides := overrides or {}, Mapping)
        and all(isinstance(k, str) and isinstance(v, Mapping) for k, v in overrides.items()),
        "overrides must be a dict of dicts, as in {'softmax': {'axis': 1}}",
    )
    source = weights if isinstance(weights, Seeded | None) else Path(weights)
    described = [{name: _described(name, given) for name, given in c.items()} for c in choices]
    return [Request(Path(path), source, d, tuple(outputs or ()), overrides) for d in described]


def _described(name: str, given: InputDescription) -> TensorSpec | Shape:
    with concerning(f"input {name!r}"):
        if isinstance(given, TensorSpec):
            return given
        if isinstance(given, np.ndarray | np.generic):
            return TensorSpec.of(given)
        return TensorSpec(given).shape

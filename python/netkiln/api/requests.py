"""From a user's arguments to what an importer is asked."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from netkiln.artifact.signature import as_array
from netkiln.importers import Request
from netkiln.support import Array, Shape, TensorSpec, concerning, require
from netkiln.support.files import PathLike, as_path
from netkiln.support.specs import Seeded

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
        choices and all(isinstance(x, Mapping) and is_list_of_names(x.keys()) for x in choices),
        "inputs must be a dict from names to shapes, or a list of such dicts",
    )
    require(
        outputs is None or (is_list_of_names(outputs) and len(outputs)),
        "outputs must be a list of one or more names",
    )
    require(
        isinstance(overrides := {} if overrides is None else overrides, Mapping)
        and is_list_of_names(overrides.keys())
        and all(isinstance(v, Mapping) and is_list_of_names(v.keys()) for v in overrides.values()),
        "overrides must be a dict of dicts, as in {'softmax': {'axis': 1}}",
    )
    source = weights if isinstance(weights, Seeded | None) else as_path(weights, "the weights")
    described = [{name: _described(name, given) for name, given in c.items()} for c in choices]
    model, cut = as_path(path, "the model"), () if outputs is None else tuple(map(str, outputs))
    return [Request(model, source, each, cut, overrides) for each in described]


def is_list_of_names(given: object) -> bool:
    if isinstance(given, str) or not isinstance(given, Collection):
        return False
    return getattr(given, "ndim", 1) == 1 and all(isinstance(name, str) for name in given)


def _described(name: str, given: InputDescription) -> TensorSpec | Shape:
    if isinstance(given, TensorSpec):
        return given
    example = as_array(name, given) if hasattr(given, "__array__") else None
    with concerning(f"input {name!r}"):
        return TensorSpec(cast(Shape, given)).shape if example is None else TensorSpec.of(example)

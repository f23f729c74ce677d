"""From a user's arguments to what an importer is asked."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from netkiln.artifact.signature import as_array
from netkiln.importers import Request
from netkiln.support import Array, Shape, TensorSpec, concerning, is_fixed, require
from netkiln.support.errors import whole_number
from netkiln.support.files import PathLike, as_path
from netkiln.support.limits import MOST_EXTENT
from netkiln.support.sizes import name_of
from netkiln.support.specs import Seeded

InputDescription: TypeAlias = TensorSpec | Array | np.generic | Sequence[int | str] | float
State: TypeAlias = Mapping[str, str] | None
Bounds: TypeAlias = Mapping[str, int] | None
Inputs: TypeAlias = Mapping[str, InputDescription]
Overrides: TypeAlias = Mapping[str, Mapping[str, object]] | None


def requests_for(
    path: PathLike,
    weights: PathLike | Seeded | None,
    inputs: Inputs | Sequence[Inputs] | None,
    outputs: Sequence[str] | None,
    overrides: Overrides,
    state: State = None,
    sizes: Bounds = None,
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
    require(
        isinstance(state := {} if state is None else state, Mapping)
        and is_list_of_names([*state.keys(), *state.values()]),
        "state must be a dict from inputs to outputs, as in {'past': 'present'}",
    )
    require(
        isinstance(sizes := {} if sizes is None else sizes, Mapping)
        and is_list_of_names(sizes.keys()),
        "sizes must be a dict from symbols to their largest values, as in {'past': 2048}",
    )
    bounds = {k: whole_number(n, f"the bound of {k!r}", 0, MOST_EXTENT) for k, n in sizes.items()}
    source = weights if isinstance(weights, Seeded | None) else as_path(weights, "the weights")
    numbers = [{k: x for k, x in c.items() if type(x) in (bool, int, float)} for c in choices]
    described = [
        ({name: _described(name, x) for name, x in c.items() if name not in fixed}, fixed)
        for c, fixed in zip(choices, numbers, strict=True)
    ]
    model, cut = as_path(path, "the model"), () if outputs is None else tuple(map(str, outputs))
    cut += tuple(
        name
        for name in dict.fromkeys(state.values())
        if cut and name not in cut and "*" not in name
    )
    return [
        Request(model, source, each, cut, overrides, state, bounds, numbers=fixed)
        for each, fixed in described
    ]


def is_list_of_names(given: object) -> bool:
    if isinstance(given, str) or not isinstance(given, Collection):
        return False
    return getattr(given, "ndim", 1) == 1 and all(isinstance(name, str) for name in given)


def _described(name: str, given: InputDescription) -> TensorSpec | Shape:
    """A size such as another model's `past + tokens` becomes a symbol of that name."""
    if hasattr(given, "__array__"):
        example = as_array(name, cast(Array, given))
        with concerning(f"input {name!r}"):
            return TensorSpec.of(example)
    with concerning(f"input {name!r}"):
        spec = given if isinstance(given, TensorSpec) else TensorSpec(cast(Shape, given))
    spec = TensorSpec((n if is_fixed(n) else name_of(n) or str(n) for n in spec.shape), spec.dtype)
    return spec if isinstance(given, TensorSpec) else spec.shape

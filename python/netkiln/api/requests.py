"""From a user's arguments to what an importer is asked."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from netkiln.artifact.signature import as_array
from netkiln.importers import Request
from netkiln.live.objects import Original, Saved, is_live, label_of, saved
from netkiln.support import Array, Shape, TensorSpec, concerning, is_fixed, require
from netkiln.support.errors import advising, whole_number
from netkiln.support.files import PathLike, as_path
from netkiln.support.limits import MOST_EXTENT
from netkiln.support.sizes import name_of
from netkiln.support.specs import Seeded

InputDescription: TypeAlias = TensorSpec | Array | np.generic | Sequence[int | str] | float
State: TypeAlias = Mapping[str, str] | None
Bounds: TypeAlias = Mapping[str, int] | None
Inputs: TypeAlias = Mapping[str, InputDescription]
Source: TypeAlias = PathLike | object  # a file, or an object of PyTorch or ONNX
Examples: TypeAlias = Inputs | Sequence[Inputs] | object  # a module also takes its own arguments
Overrides: TypeAlias = Mapping[str, Mapping[str, object]] | None


class Asked(NamedTuple):
    request: Request
    original: Original | None  # if it can be run on the model's own feeds and outputs


def requests_for(
    model: Source,
    weights: PathLike | Seeded | None,
    inputs: Examples,
    outputs: Sequence[str] | None,
    format: str | None,
    overrides: Overrides,
    state: State = None,
    sizes: Bounds = None,
) -> list[Asked]:
    """Checks a user's arguments. There is a request for each set of input shapes."""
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
    cut = () if outputs is None else tuple(map(str, outputs))
    tied = dict.fromkeys(state.values())
    cut += tuple(name for name in tied if cut and name not in cut and "*" not in name)
    with advising("It may also be an nn.Module, an ExportedProgram or an onnx.ModelProto."):
        path = Path(label_of(model)) if is_live(model) else as_path(model, "the model")
    common = Request(path, source, {}, cut, overrides, state, bounds, format=format)
    if not is_live(model):
        return [Asked(_with_inputs(common, each), None) for each in _choices(inputs)]
    require(format is None, "format= is only for files")
    return [_asked_of(common, each) for each in saved(model, _live_choices(inputs), bounds)]


def _asked_of(common: Request, model: Saved) -> Asked:
    request = replace(
        _with_inputs(common, *_choices([model.inputs])),
        format=model.format,
        contents=model.contents,
        input_names=model.input_names,
        least_sizes=model.least_sizes,
    )
    return Asked(request, None if common.outputs or common.state else model.original)


def _choices(inputs: Any) -> Sequence[Any]:
    choices = inputs if isinstance(inputs, list | tuple) else [{} if inputs is None else inputs]
    require(
        choices and all(isinstance(x, Mapping) and is_list_of_names(x.keys()) for x in choices),
        "inputs must be a dict from names to shapes, or a list of such dicts",
    )
    return choices


def _live_choices(inputs: Any) -> Sequence[Any]:
    """A module also takes examples by position, as `torch.export` does."""
    if hasattr(inputs, "__array__"):
        return [(inputs,)]
    is_positional = isinstance(inputs, tuple) and any(hasattr(x, "__array__") for x in inputs)
    return [inputs] if is_positional else _choices(inputs)


def _with_inputs(request: Request, inputs: Inputs) -> Request:
    numbers: dict[str, Any] = {k: x for k, x in inputs.items() if type(x) in (bool, int, float)}
    described = {name: _described(name, x) for name, x in inputs.items() if name not in numbers}
    return replace(request, inputs=described, numbers=numbers)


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

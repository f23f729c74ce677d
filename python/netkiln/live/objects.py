"""Tells the kinds of object apart, without importing a library that the caller has not."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from netkiln.support import Array, NetkilnError, concerning, require

# Runs the original on a compiled model's feeds, and gives the outputs in order.
Original: TypeAlias = Callable[[Mapping[str, Array]], list[Array]]


@dataclass(frozen=True)
class Saved:
    format: str
    contents: bytes = field(repr=False)
    inputs: Any  # what the importer is told of them
    original: Original | None = None
    input_names: tuple[str, ...] = ()  # in order, in place of those in `contents`
    least_sizes: Mapping[str, int] = field(default_factory=dict)  # by symbol


def _is_a(model: object, library: str, name: str) -> bool:
    return library in sys.modules and isinstance(model, getattr(sys.modules[library], name))


def is_live(model: object) -> bool:
    kinds = ("torch.nn", "Module"), ("torch.export", "ExportedProgram"), ("onnx", "ModelProto")
    return any(_is_a(model, *kind) for kind in kinds)


def label_of(model: object) -> str:
    """What messages call it."""
    return type(model).__name__


def saved(model: Any, choices: Sequence[Any], bounds: Mapping[str, int]) -> list[Saved]:
    """For each choice of inputs."""
    with concerning(label_of(model)):
        if _is_a(model, "onnx", "ModelProto"):
            contents = _serialized(model)
            return [Saved("onnx", contents, inputs) for inputs in choices]

        from netkiln.live import modules, programs, scripts

        if _is_a(model, "torch.export", "ExportedProgram"):
            return programs.saved(model, choices)
        modules.refuse_training(model)
        if _is_a(model, "torch.jit", "ScriptModule"):
            return scripts.saved(model, choices)
        return [modules.saved(model, inputs, bounds) for inputs in choices]


def _serialized(model: Any) -> bytes:
    from google.protobuf.message import EncodeError
    from onnx.external_data_helper import uses_external_data

    is_whole = not any(map(uses_external_data, model.graph.initializer))
    require(is_whole, "its weights are in other files; give netkiln the path of the model")
    try:
        return bytes(model.SerializeToString())
    except (EncodeError, ValueError) as error:
        raise NetkilnError(
            "it is over 2 GB; save it with external data, and give its path"
        ) from error

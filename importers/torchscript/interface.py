"""Between the named tensors of a compiled model and a method's arguments and result."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from netkiln.dialect import Value
from netkiln.dialect.program import Definition
from netkiln.importers.aten.promotion import Number
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.names import check_inputs, how_to_give_shape
from netkiln.importers.request import Request
from netkiln.importers.torchscript.builder import ScriptBuilder
from netkiln.importers.torchscript.graph import Variable
from netkiln.importers.torchscript.literals import declared_dtype, declared_spec, is_tensor_type
from netkiln.importers.unavailable import Unavailable
from netkiln.support import NetkilnError, TensorSpec, require

_NUMBERS = {"bool": np.bool_, "int": np.int64, "float": np.float64}


class Arguments:
    """The tensors in a list, tuple or dict `x` are the inputs `x.0` or `x.key`."""

    def __init__(self, b: ScriptBuilder, main: Definition, request: Request) -> None:
        self._b, self._main, self._request = b, main, request

    def declare(self) -> dict[str, Any]:
        script = self._b.script
        parameters = [p for p in script.graph.parameters if not p.type.startswith("__torch__.")]
        names = [script.argument_names.get(p.name, p.name) for p in parameters]
        parts = tuple(f"{name}." for name in names)
        check_inputs(
            (name for name in self._request.inputs if not str(name).startswith(parts)), names
        )
        data = {p.name: self._argument(p, name) for p, name in zip(parameters, names, strict=True)}
        check_inputs(self._request.inputs, self._main.inputs)
        return {p.name: data.get(p.name, script.module) for p in script.graph.parameters}

    def _argument(self, parameter: Variable, name: str) -> Any:
        type, given = parameter.type.rstrip("?"), self._request.inputs
        keys = [key.removeprefix(f"{name}.") for key in given if key.startswith(f"{name}.")]
        is_single = type in _NUMBERS or is_tensor_type(type)
        if name not in given and (is_single or not keys):
            if parameter.name in self._b.script.defaults:
                return self._b.stored(self._b.script.defaults[parameter.name])
            if parameter.type.endswith("?"):
                return None
        if type in _NUMBERS:
            return Number(self._main.add_input(name, TensorSpec((), _NUMBERS[type])))
        if is_single:
            return self._tensor(name, type)
        require(
            keys, f"{name!r} is a {type:.60}; give each tensor in it, as {name}.0 or {name}.KEY"
        )
        if type.startswith("Dict"):
            return {key: self._tensor(f"{name}.{key}", "Tensor") for key in keys}
        items = [self._tensor(f"{name}.{at}", "Tensor") for at in range(len(keys))]
        return items if type.endswith("[]") else tuple(items)

    def _tensor(self, name: str, type: str) -> Tensor:
        spec = self._request.inputs.get(name, declared_spec(type))
        if spec is None:
            raise NetkilnError(f"the graph has no shape for {name!r}; {how_to_give_shape(name)}")
        if not isinstance(spec, TensorSpec):
            dtype = declared_dtype(type)
            spec = TensorSpec(spec, np.float32 if dtype is None else dtype)
        return Tensor(self._main.add_input(name, spec))


def flattened(b: ScriptBuilder, name: str, datum: Any) -> Iterator[tuple[str, Value]]:
    """A quantized tensor leaves as its codes, and None not at all."""
    match datum:
        case Tensor() | Number():
            yield name, datum.value
        case int() | float():
            yield name, b.constant(datum)
        case list() | tuple():
            for position, item in enumerate(datum):
                yield from flattened(b, f"{name}.{position}", item)
        case dict():
            for key, item in datum.items():
                is_named = name == "output" and isinstance(key, str)
                yield from flattened(b, key if is_named else f"{name}.{key}", item)
        case Unavailable(reason):
            raise NetkilnError(f"output {name!r}: {reason}")
        case _:
            require(datum is None, f"output {name!r} is {datum!r:.60}, not a tensor")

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
from netkiln.importers.torchscript.lists import has_run, spell_out
from netkiln.importers.torchscript.literals import (
    declared_dtype,
    declared_sizes,
    declared_spec,
    is_tensor_type,
)
from netkiln.importers.torchscript.snapshot import Instance
from netkiln.importers.unavailable import Unavailable
from netkiln.support import NetkilnError, TensorSpec, concerning, quoted, require
from netkiln.support.sizes import Expression

_NUMBERS = {"bool": np.bool_, "int": np.int64, "float": np.float64}


class Arguments:
    """The tensors in a list, tuple or dict `x` are the inputs `x.0` or `x.key`."""

    def __init__(self, b: ScriptBuilder, main: Definition, request: Request) -> None:
        self._b, self._main, self._request = b, main, request
        self._fixed: set[str] = set()
        self._numbers: dict[str, None] = {}  # that each run gives
        self._is_declared = False
        self.data()
        self._is_declared = True

    def data(self) -> dict[str, Any]:
        """New ones each time, since a run may change them in place."""
        script = self._b.script
        parameters = [p for p in script.graph.parameters if not p.type.startswith("__torch__.")]
        names = [script.argument_names.get(p.name, p.name) for p in parameters]
        parts = tuple(f"{name}." for name in names)
        given = *self._request.inputs, *self._request.numbers
        check_inputs((name for name in given if not str(name).startswith(parts)), names)
        data = {p.name: self._argument(p, name) for p, name in zip(parameters, names, strict=True)}
        check_inputs(given, [*self._main.inputs, *self._fixed])
        return {p.name: data.get(p.name, script.module) for p in script.graph.parameters}

    def how_to_fix_numbers(self) -> str:
        if (name := next(iter(self._numbers), None)) is None:
            return ""
        return (
            f"It may help to fix {quoted(self._numbers)} at compile time, as in "
            f"inputs={{{name!r}: 1}} (--input {name}=1)."
        )

    def _argument(self, parameter: Variable, name: str) -> Any:
        type, given = parameter.type.rstrip("?"), self._request.inputs
        if (number := self._given_number(name, type)) is not None:
            self._fixed.add(name)
            return number
        keys = [key.removeprefix(f"{name}.") for key in given if key.startswith(f"{name}.")]
        is_single = type in _NUMBERS or is_tensor_type(type)
        if name not in given and (is_single or not keys):
            if parameter.name in self._b.script.defaults:
                return self._b.stored(self._b.script.defaults[parameter.name])
            if parameter.type.endswith("?"):
                return None
        if type in _NUMBERS:
            self._numbers[name] = None
            return Number(self._input(name, TensorSpec((), _NUMBERS[type])))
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
            remedy = how_to_give_shape(name, declared_sizes(type))
            raise NetkilnError(f"the graph has no shape for {name!r}; {remedy}")
        if not isinstance(spec, TensorSpec):
            dtype = declared_dtype(type)
            spec = TensorSpec(spec, np.float32 if dtype is None else dtype)
        return Tensor(self._input(name, spec))

    def _input(self, name: str, spec: TensorSpec) -> Value:
        return self._main.inputs[name] if self._is_declared else self._main.add_input(name, spec)

    def _given_number(self, name: str, type: str) -> bool | int | float | None:
        """The command line reads `--input rate=16000` as a shape."""
        shape, number = self._request.inputs.get(name), self._request.numbers.get(name)
        if type in _NUMBERS and isinstance(shape, tuple) and len(shape) == 1:
            number = int(shape[0])
        if number is None:
            return None
        remedy = how_to_give_shape(name, declared_sizes(type) if is_tensor_type(type) else ())
        require(type in _NUMBERS, f"{name!r} is a {type:.60}; {remedy}")
        exact: bool | int | float = _NUMBERS[type](number).item()
        require(type == "float" or exact == number, f"the {type} {name!r} cannot be {number}")
        return exact


def flattened(b: ScriptBuilder, name: str, datum: Any) -> Iterator[tuple[str, Value]]:
    """A quantized tensor leaves as its codes, and None not at all."""
    match datum:
        case Tensor() | Number():
            yield name, datum.value
        case int() | float() | Expression():
            yield name, b.constant(datum)
        case list() if has_run(datum):
            with concerning(f"output {name!r}"):
                spell_out(b, datum)
            yield from flattened(b, name, datum)
        case list() | tuple():
            for position, item in enumerate(datum):
                yield from flattened(b, f"{name}.{position}", item)
        case dict() if not isinstance(datum, Instance):
            for key, item in datum.items():
                is_named = name == "output" and isinstance(key, str)
                yield from flattened(b, key if is_named else f"{name}.{key}", item)
        case Unavailable(reason):
            raise NetkilnError(f"output {name!r}: {reason}")
        case _:
            require(datum is None, f"output {name!r} is {datum!r:.60}, not a tensor")

"""The inputs' shapes, and the sizes for which the program holds."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from netkiln.dialect.program import Definition
from netkiln.importers.aten.promotion import Number
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.export.expressions import UnreadableError, size_of
from netkiln.importers.export.graph import Exported, Input, TensorType
from netkiln.importers.export.layouts import is_dense
from netkiln.importers.export.parser import how_to_avoid
from netkiln.importers.names import check_inputs, how_to_give_shape
from netkiln.importers.request import Request
from netkiln.support import NetkilnError, Shape, TensorSpec, concerning, is_fixed, provably, require
from netkiln.support.dtypes import DTYPES
from netkiln.support.sizes import LARGEST_SYMBOL, evaluated, name_of, symbol, symbols_in

_DTYPES = {dtype.name: dtype for dtype in DTYPES.values()}
_HOW_TO_VARY = "to let it vary, export with dynamic_shapes="
_LEAST_TRACED = 2  # PyTorch traces as if no size were 0 or 1, and runs those all the same


class _Axis(NamedTuple):
    place: str
    declared: int  # in the file's symbols
    size: int


class Interface:
    """Declares the inputs, and records what the program needs of their sizes."""

    def __init__(
        self, main: Definition, exported: Exported, request: Request, wanted: Collection[str]
    ) -> None:
        self._main, self._exported, self._request = main, exported, request
        self.data: dict[str, Any] = {}
        self.symbols: dict[str, int] = {}  # what stands for each of the file's
        self._labels = {x.name: self._label(x) for x in exported.inputs}
        self._labels |= zip(self._labels, request.input_names, strict=False)
        self._check_names()
        tensors = [x for x in exported.inputs if x.name in exported.graph.types]
        for axis in sorted(self._given_axes(tensors), key=lambda axis: not name_of(axis.declared)):
            self._solve(axis)
        for each in exported.inputs:
            if each.name in wanted:
                with concerning(f"input {self._labels[each.name]!r}"):
                    self.data[each.name] = (self._tensor if each in tensors else self._number)(each)
        self._require_ranges()

    def _label(self, given: Input) -> str:
        """PyTorch changes an argument's name, as `Gain` to `gain`. A user may mean either."""
        own, request = ".".join(map(str, given.path)), self._request
        return own if own in request.inputs or own in request.numbers else given.name

    def _check_names(self) -> None:
        given, fixed = [*self._request.inputs, *self._request.numbers], self._exported.fixed
        for name in fixed.keys() & given:
            problem = f"{name!r} was fixed at {fixed[name]!r} when the model was exported"
            require(self._request.numbers.get(name, self) == fixed[name], problem)
        check_inputs((name for name in given if name not in fixed), [*self._labels.values()])

    def _given_shape(self, name: str) -> Shape | None:
        given = self._request.inputs.get(self._labels[name])
        return given.shape if isinstance(given, TensorSpec) else given

    def _given_axes(self, tensors: list[Input]) -> Iterator[_Axis]:
        for name, _ in tensors:
            declared, label = self._exported.graph.types[name].sizes, self._labels[name]
            if label in self._request.numbers:
                sizes = [size if is_fixed(size) else None for size in map(size_of, declared)]
                raise NetkilnError(f"{label!r} is a tensor; {how_to_give_shape(label, sizes)}")
            if (shape := self._given_shape(name)) is not None:
                problem = f"input {label!r} has {len(declared)} axes, and cannot be {shape}"
                require(len(shape) == len(declared), problem)
                for at, (extent, size) in enumerate(zip(declared, shape, strict=True)):
                    yield _Axis(f"axis {at} of {label!r}", size_of(extent), size)

    def _solve(self, axis: _Axis) -> None:
        """An input's size is a multiple of one symbol, plus a number."""
        names = symbols_in(axis.declared)
        problem = f"{axis.place} was exported as {axis.declared}, and cannot be {axis.size}"
        require(names or provably(axis.declared == axis.size), f"{problem}; {_HOW_TO_VARY}")
        if len(names) == 1 and names[0] not in self.symbols:
            start, second = (evaluated(axis.declared, {names[0]: n}) for n in (0, 1))
            require(second > start, problem)
            self.symbols[names[0]] = (axis.size - start) // (second - start)
        with concerning(axis.place):
            self._require_size(axis.declared, axis.size)

    def _require_size(self, declared: int, size: int) -> None:
        for name in symbols_in(declared):
            self.symbols.setdefault(name, symbol(name))
        wanted = evaluated(declared, self.symbols)
        require(wanted == size, f"it was exported as {declared}, which is {wanted} and not {size}")

    def _tensor(self, given: Input) -> Tensor:
        type, label = self._exported.graph.types[given.name], self._labels[given.name]
        require(type.element in _DTYPES, how_to_avoid(type.element))
        dtype, example = _DTYPES[type.element], self._request.inputs.get(label)
        if isinstance(example, TensorSpec):
            require(example.dtype == dtype, f"the model takes {dtype}, not {example.dtype}")
        shape = self._given_shape(given.name) or self._own_shape(type)
        value = self._main.add_input(label, TensorSpec(shape, dtype))
        return Tensor(value, has_known_strides=is_dense(type))

    def _own_shape(self, type: TensorType) -> Shape:
        """A derived size is a symbol too, since a run reads the symbols off its inputs."""
        shape = []
        for declared in map(size_of, type.sizes):
            size = evaluated(declared, self.symbols)
            shape.append(size if is_fixed(size) or name_of(size) else symbol(str(size)))
            self._solve(_Axis("an axis", declared, shape[-1]))
        return tuple(shape)

    def _number(self, given: Input) -> int | Number:
        """The command line reads `--input k=5` as a shape."""
        label, shape = self._labels[given.name], self._given_shape(given.name)
        number = int(shape[0]) if shape and len(shape) == 1 else self._request.numbers.get(label)
        if number is None:
            require(not shape, f"it is an integer, and cannot be {shape}")
            return Number(self._main.add_input(label, TensorSpec((), np.int64)))
        require(number == int(number), f"it is an integer, and cannot be {number}")
        return int(number)

    def _require_ranges(self) -> None:
        for name, lowest in self._request.least_sizes.items():
            reason = f"the module may go another way if {name!r} is {lowest - 1}"
            require(symbol(name) >= lowest, f"{reason}; load it with that size fixed")
        for text, (least, most) in self._exported.ranges.items():
            with suppress(UnreadableError):  # a size that depends on values has assertions instead
                size = size_of(text, self.symbols)
                reason = f"it was exported for {text} from {least} to {most or 'any size'}"
                if text in self.symbols and (least or 0) > _LEAST_TRACED:
                    require(size >= (least or 0), reason)
                if most is not None and most < LARGEST_SYMBOL:
                    require(size <= most, reason)

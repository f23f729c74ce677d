"""What a handler builds with."""

from typing import Any

import numpy as np

from netkiln.dialect import Value
from netkiln.importers.guards import GuardedBuilder
from netkiln.importers.pytorch.promotion import Number
from netkiln.importers.torchscript import literals
from netkiln.importers.torchscript.graph import Node
from netkiln.importers.torchscript.script import Script
from netkiln.importers.torchscript.tensors import Tensor
from netkiln.importers.walk import Walk
from netkiln.support import Array, Kind, kind_of, require


class ScriptBuilder(GuardedBuilder):
    node: Node  # the one in progress
    operator: str  # what its handler was called for, without `aten::`

    def __init__(
        self, weights: dict[str, Array], script: Script, walk: Walk, max_feature_length: int | None
    ) -> None:
        super().__init__(weights)
        self.script = script
        self.walk = walk
        self.max_feature_length = max_feature_length
        self.exceptions: list[tuple[Value, str]] = []  # each with its guard
        self._containers: dict[int, object] = {}
        self._stored: dict[int, tuple[Array, Tensor]] = {}

    def stored(self, item: Any) -> Any:
        """Makes tensors of the arrays in a constant or an attribute."""
        match item:
            case np.ndarray():
                if id(item) not in self._stored:
                    is_dense = item.flags.c_contiguous
                    tensor = Tensor(self.constant(item), is_stored=True, has_known_strides=is_dense)
                    self._stored[id(item)] = item, tensor
                return self._stored[id(item)][1]
            case list() | tuple():
                item = type(item)(map(self.stored, item))
            case dict():
                item = {key: self.stored(value) for key, value in item.items()}
        self._containers[id(item)] = item
        return item

    def is_stored(self, container: object) -> bool:
        return id(container) in self._containers

    def number(self, x: Value) -> bool | int | float | Number:
        """The only element of a tensor."""
        require(x.size == 1, f"{x} is not one number")
        if x.constant is not None:
            return x.constant.item()  # type: ignore[no-any-return]
        wide = {Kind.FLOAT: np.float64, Kind.BOOLEAN: np.bool_}.get(kind_of(x.dtype), np.int64)
        return Number(self.cast(self.reshape(x, ()), wide))

    def attribute(self, name: str, type: str) -> Any:
        require(name in self.node.attributes, f"the attribute {name!r} is missing")
        return literals.constant(self.node.attributes[name], type)

"""What the handlers of TorchScript's own nodes build with."""

from typing import Any

import numpy as np

from netkiln.dialect import Value
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.torchscript import literals
from netkiln.importers.torchscript.graph import Node
from netkiln.importers.torchscript.script import Script
from netkiln.importers.walk import Walk
from netkiln.support import Array, require


class ScriptBuilder(AtenBuilder):
    node: Node  # the one in progress

    def __init__(
        self, weights: dict[str, Array], script: Script, walk: Walk, max_feature_length: int | None
    ) -> None:
        super().__init__(weights, walk)
        self.script = script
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

    def attribute(self, name: str, type: str) -> Any:
        require(name in self.node.attributes, f"the attribute {name!r} is missing")
        return literals.constant(self.node.attributes[name], type)

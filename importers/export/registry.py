"""The operators that only an exported program has. All others are those of `aten`."""

from collections.abc import Sequence
from typing import Any

from netkiln.importers.arguments import bind
from netkiln.importers.aten import registry as aten
from netkiln.importers.aten.arguments import adapted
from netkiln.importers.export.builder import ExportBuilder
from netkiln.importers.registry import Handler, Registry

HANDLERS = Registry(Handler)  # by kind, such as `aten::as_strided` or `_operator::add`
handles, handles_each = HANDLERS.handles, HANDLERS.handles_each


def kind_of(target: str) -> str:
    """Without the overload, and as TorchScript spells it."""
    return "::".join(target.split(".")[:2])


def call(b: ExportBuilder, kind: str, arguments: Sequence[Any]) -> Any:
    if kind not in HANDLERS:
        return aten.call(b, kind, arguments)
    emit, b.operator = HANDLERS[kind].emit, kind.removeprefix("aten::")
    return emit(b, *bind(emit, arguments, {}, adapted).args)

"""Writes the parameters of the operators that an exported program may call. It needs PyTorch."""

import importlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from netkiln.importers import export
from netkiln.importers.aten.registry import HANDLERS, Overload, pure_form
from netkiln.importers.export.registry import HANDLERS as OWN_HANDLERS
from netkiln.importers.torchscript.extensions import torchvision_declared

TABLE = Path(export.__file__).with_name("signatures.json")
_NAMESPACES = "aten", "quantized_decomposed", "torchvision"


def _is_shared(handler: Overload) -> bool:
    return ".aten." in handler.family


def _is_handled(kind: str) -> bool:
    forms = kind, pure_form(kind) or kind
    return kind in OWN_HANDLERS or any(_is_shared(h) for k in forms for h in HANDLERS.get(k, ()))


def _can_be_exported(schema: Any, dispatched: set[str]) -> bool:
    """The dispatcher lacks TorchScript's arithmetic on numbers and lists."""
    name = ".".join(filter(None, (schema.name, schema.overload_name)))
    is_dispatched = name in dispatched or schema.name.startswith("aten::sym_")
    has_out = any(argument.is_out for argument in schema.arguments)
    return is_dispatched and not has_out and "dimname" not in name.lower()


def _entries() -> Iterator[tuple[str, list[Any]]]:
    dispatched = set(torch._C._dispatch_get_all_op_names())
    for schema in torch._C._jit_get_all_schemas():
        namespace, _, name = schema.name.partition("::")
        is_wanted = namespace in _NAMESPACES and _is_handled(schema.name)
        if is_wanted and _can_be_exported(schema, dispatched):
            parameters = [
                [x.name, x.default_value] if x.has_default_value() else x.name
                for x in schema.arguments
            ]
            yield f"{namespace}.{name}.{schema.overload_name or 'default'}", parameters


def table() -> dict[str, list[Any]]:
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    with torchvision_declared(torch):
        return dict(sorted(_entries()))


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in table().items())
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")

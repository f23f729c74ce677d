"""Writes the reference pages that follow from the code."""

import inspect
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from netkiln.dialect.attributes import Field
from netkiln.dialect.op import OPS
from netkiln.importers import export, torchscript  # noqa: F401 (they register the handlers)
from netkiln.importers.aten.registry import HANDLERS as TORCHSCRIPT
from netkiln.importers.caffe2.registry import HANDLERS as CAFFE2
from netkiln.importers.export import registry as exported
from netkiln.importers.export.signatures import signatures
from netkiln.importers.flexflow.registry import HANDLERS as FX
from netkiln.importers.nnef.analysis import STATEMENTS
from netkiln.importers.nnef.registry import HANDLERS as NNEF
from netkiln.importers.onnx.registry import HANDLERS as ONNX
from netkiln.importers.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET

DOCS = Path(__file__).parent.parent / "docs"
_NOTICE = "<!-- Written by `make docs`. -->"


def _summary(module: str) -> str:
    return (sys.modules[module].__doc__ or "").splitlines()[0]


def _support_table(modules: Iterable[tuple[str, str]]) -> str:
    """`modules` says where each operator's handlers are defined."""
    families = defaultdict(list)
    for name, module in sorted(set(modules)):
        families[module].append(name)
    rows = (f"| {_summary(f)} | {', '.join(names)} |\n" for f, names in sorted(families.items()))
    return f"| Family | Operators |\n|---|---|\n{''.join(rows)}"


def caffe2_operators() -> str:
    return (
        f"{_NOTICE}\n# Caffe2 operators\n\n"
        f"netkiln imports the {len(CAFFE2)} Caffe2 operators in this table. It skips `Free` and\n"
        "`CreateScope`, which compute nothing. The [Caffe2 page](caffe2.md) explains how to load\n"
        "a model, and gives the operators' limits.\n\n"
        + _support_table((name, handler.family) for name, handler in CAFFE2.items())
    )


def nnef_operators() -> str:
    return (
        f"{_NOTICE}\n# NNEF operators\n\n"
        "netkiln imports the NNEF operations in this table, and any fragment that a graph defines\n"
        "in terms of them. The [NNEF page](nnef.md) explains how to load a model, and gives the\n"
        "operations' limits.\n\n"
        + _support_table((name, handler.family) for name, handler in NNEF.items())
        + f"| Inputs and variables, in the graph's own body. | {', '.join(STATEMENTS)} |\n"
    )


def flexflow_operators() -> str:
    def with_settings(op: str) -> str:
        settings = ", ".join(f"`{setting}`" for setting in FX[op].settings)
        return f"{op} ({settings})" if settings else op

    return (
        f"{_NOTICE}\n# FlexFlow operators\n\n"
        "netkiln imports INPUT, OUTPUT and the FlexFlow operators in this table. The names in\n"
        "parentheses are settings that FlexFlow's text may leave out, and that you can give as\n"
        "[overrides](flexflow.md#assumptions-and-overrides). The [FlexFlow page](flexflow.md)\n"
        "explains how to load a model.\n\n"
        + _support_table((with_settings(op), handler.family) for op, handler in FX.items())
    )


def torchscript_operators() -> str:
    modules = (
        (f"`{kind.removeprefix('aten::')}`{' (shape only)' * h.is_shape_rule}", h.family)
        for kind, overloads in TORCHSCRIPT.items()
        for h in overloads
    )
    return (
        f"{_NOTICE}\n# TorchScript operators\n\n"
        "netkiln imports the TorchScript operators in this table and their in-place forms, as\n"
        "well as `prim::If`, `prim::Loop` and fusion groups. A name without a namespace is in\n"
        '`aten`. An operator marked "shape only" can be inspected but not compiled. The\n'
        "[TorchScript page](torchscript.md) explains how to load a model, and gives the\n"
        "operators' limits.\n\n" + _support_table(modules)
    )


def pytorch_operators() -> str:
    kinds = {*map(exported.kind_of, signatures())}
    shared = ((kind, h) for kind in kinds - {*exported.HANDLERS} for h in TORCHSCRIPT.get(kind, ()))
    handlers = (
        *exported.HANDLERS.items(),
        *((kind, h) for kind, h in shared if ".aten." in h.family),
    )
    names = ((kind.removeprefix("aten::").replace("::", "."), h.family) for kind, h in handlers)
    return (
        f"{_NOTICE}\n# PyTorch operators\n\n"
        "From a live module or a `torch.export` program, netkiln imports the operators in this\n"
        "table and their in-place forms, as well as `cond`, `while_loop`, `scan` and `map`. A\n"
        "name without a namespace is in `aten`. The [PyTorch page](pytorch.md) explains how to\n"
        "load a model, and gives the operators' limits.\n\n"
        + _support_table((f"`{name}`", family) for name, family in names)
    )


def onnx_operators() -> str:
    return (
        f"{_NOTICE}\n# ONNX operators\n\n"
        "netkiln imports the ONNX operators in this table, in opsets "
        f"{OLDEST_OPSET} to {NEWEST_OPSET}. It also imports any\n"
        "operator that the standard defines as a function of them, such as Attention,\n"
        "RMSNormalization, RotaryEmbedding and Softsign. The [ONNX page](onnx.md) explains how to\n"
        "load a model, and gives the operators' limits.\n\n"
        + _support_table((name, handler.family) for name, handler in ONNX.items())
    )


def _fields(label: str, fields: Iterable[Field]) -> str:
    def described(field: Field) -> str:
        choices = field.codec.choices if label == "Attributes" else ()
        notes = [*choices, *([] if field.required else ["optional"])]
        return f"`{field.name}`" + (f" ({', '.join(notes)})" if notes else "")

    listed = ", ".join(map(described, fields))
    return (
        textwrap.fill(f"- {label}: {listed}", 100, subsequent_indent="  ") + "\n" if listed else ""
    )


def dialect() -> str:
    families = defaultdict(list)
    for op in OPS.values():
        families[op.__module__].append(
            f"### `{op.mnemonic}`\n\n{inspect.getdoc(op)}\n\n"
            f"{_fields('Operands', op.operand_fields)}{_fields('Regions', op.region_fields)}"
            f"{_fields('Attributes', op.attribute_fields)}"
        )
    sections = (
        f"## {module.rpartition('.')[2].capitalize()}\n\n{_summary(module)}\n\n"
        + "\n".join(entries)
        for module, entries in sorted(families.items())
    )
    return (
        f"{_NOTICE}\n# The kiln dialect\n\n"
        "Every value is a statically shaped tensor. Only `if` and `loop` have several results,\n"
        "and only `update` has an effect beyond its result.\n"
        "Elementwise operands have rank 0 or the result's rank, and their axes of size 1\n"
        "broadcast. A `window` has a `size`, and optional `strides`, `dilations`, and padding\n"
        "`before` and `after`. `conv` and `matmul` add `bias` per channel, then add `residual`,\n"
        "then apply `clamp`.\n\n" + "\n".join(sections)
    )


PAGES = {
    "caffe2-operators.md": caffe2_operators,
    "nnef-operators.md": nnef_operators,
    "flexflow-operators.md": flexflow_operators,
    "pytorch-operators.md": pytorch_operators,
    "torchscript-operators.md": torchscript_operators,
    "onnx-operators.md": onnx_operators,
    "dialect.md": dialect,
}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (DOCS / page).write_text(write(), "utf-8")

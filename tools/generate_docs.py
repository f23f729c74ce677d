"""Writes the reference pages that follow from the code."""

import inspect
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from netkiln.dialect.attributes import Field
from netkiln.dialect.op import OPS
from netkiln.importers.caffe2.registry import HANDLERS

DOCS = Path(__file__).parent.parent / "docs"
_NOTICE = "<!-- Written by `make docs`. -->"


def _summary(module: str) -> str:
    return (sys.modules[module].__doc__ or "").splitlines()[0]


def caffe2_operators() -> str:
    families = defaultdict(list)
    for name, handler in sorted(HANDLERS.items()):
        families[handler.family].append(name)
    rows = (f"| {_summary(f)} | {', '.join(names)} |\n" for f, names in sorted(families.items()))
    return (
        f"{_NOTICE}\n# Caffe2 operators\n\n"
        f"netkiln imports these {len(HANDLERS)} operators, and skips `Free`. "
        "[Caffe2](caffe2.md) has their limits.\n\n"
        f"| Family | Operators |\n|---|---|\n{''.join(rows)}"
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
            f"{_fields('Operands', op.operand_fields)}{_fields('Attributes', op.attribute_fields)}"
        )
    sections = (
        f"## {module.rpartition('.')[2].capitalize()}\n\n{_summary(module)}\n\n"
        + "\n".join(entries)
        for module, entries in sorted(families.items())
    )
    return (
        f"{_NOTICE}\n# The kiln dialect\n\n"
        "Every op is pure and has one statically shaped result. Elementwise operands have rank 0\n"
        "or the result's rank, and their axes of size 1 broadcast. A `window` has a `size`, and\n"
        "optional `strides`, `dilations`, and padding `before` and `after`. `conv` and `matmul`\n"
        "add `bias` per channel, then add `residual`, then apply `clamp`.\n\n" + "\n".join(sections)
    )


PAGES = {"caffe2-operators.md": caffe2_operators, "dialect.md": dialect}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (DOCS / page).write_text(write(), "utf-8")

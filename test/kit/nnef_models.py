"""Writes small NNEF models."""

import re
import struct

import numpy as np

import netkiln

OPERATORS = "extension KHR_enable_fragment_definitions, KHR_enable_operator_expressions;"
TRACT = "extension tract_registry tract_core;\nextension tract_registry tract_transformers;"

_GENERICS = {"f": "scalar", "i": "integer", "u": "integer", "b": "logical"}


def tensor_file(array, *, codes=False):
    if array.dtype == bool:
        data, bits, item_type = np.packbits(array).tobytes(), 1, 5
    else:
        types = {"u": 2, "i": 3} if codes else {"f": 0, "u": 1, "i": 4}
        data, bits, item_type = array.tobytes(), array.itemsize * 8, types[array.dtype.kind]
    extents = [*array.shape, *[0] * (8 - array.ndim)]
    header = struct.pack("<12I", len(data), array.ndim, *extents, bits, item_type)
    return (b"\x4e\xef\x01\x00" + header).ljust(128, b"\0") + data


def write_model(folder, statements, feeds, variables=None, *, preamble="", quant=None):
    """Every name that starts with y is an output."""
    variables, quant, lines = variables or {}, quant or {}, []
    folder.mkdir(exist_ok=True)
    for name, x in feeds.items():
        call = f"external<{_GENERICS[x.dtype.kind]}>(shape = {list(x.shape)})"
        if preamble == TRACT:
            datum_type = "bool" if x.dtype == bool else f"{x.dtype.kind}{x.itemsize * 8}"
            call = f"tract_core_external(shape = {list(x.shape)}, datum_type = '{datum_type}')"
        lines.append(f"{name} = {call};")
    for name, x in variables.items():
        is_codes = name in quant and x.dtype.kind != "f"
        generic = "scalar" if is_codes else _GENERICS[x.dtype.kind]
        lines.append(f"{name} = variable<{generic}>(shape = {list(x.shape)}, label = '{name}');")
        (folder / f"{name}.dat").write_bytes(tensor_file(x, codes=is_codes))
    outputs = dict.fromkeys(re.findall(r"\b(?!yield)y\w*", statements))
    signature = f"graph G({', '.join(feeds)}) -> ({', '.join(outputs)})"
    text = "\n".join(["version 1.0;", preamble, signature, "{", *lines, statements, "}"])
    (folder / "graph.nnef").write_text(text, "utf-8")
    if quant:
        (folder / "graph.quant").write_text("".join(f'"{n}": {q};\n' for n, q in quant.items()))
    return folder


def load_model(folder, *arguments, **options):
    return netkiln.load(write_model(folder, *arguments, **options))


def numbered(expressions):
    """Statements that assign y0, y1 and so on. A bracketed count in front asks for more results."""
    lines = []
    for number, expression in enumerate(expressions):
        targets = f"y{number}"
        if several := re.match(r"([(\[])(\d)([)\]]) (.*)", expression):
            opening, count, closing, expression = several.groups()
            targets = opening + ", ".join(f"y{number}_{n}" for n in range(int(count))) + closing
        lines.append(f"{targets} = {expression};")
    return "\n".join(lines)

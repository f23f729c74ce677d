"""Reads the three forms of `.ff` text. Fields are Python's `str()`, so `ast` parses them."""

import ast
import re
from dataclasses import replace

from netkiln.importers.flexflow.graph import Field, Form, Graph, Line, NodeName
from netkiln.support import NetkilnError, concerning, require
from netkiln.support.limits import MOST_NODES, check_limit

_OP_CODES = {
    "2011": "CONV2D",
    "2013": "POOL2D",
    "2014": "LINEAR",
    "2015": "SOFTMAX",
    "2016": "CONCAT",
    "2017": "FLAT",
    "2021": "BATCH_NORM",
    "2022": "RELU",
    "2023": "SIGMOID",
    "2024": "TANH",
    "2025": "ELU",
    "2026": "DROPOUT",
    "2041": "ADD",
    "2050": "INPUT",
    "2051": "OUTPUT",
}
_CONSTANTS: dict[str, Field] = {"inf": float("inf"), "nan": float("nan"), "Ellipsis": ...}


def parse(text: str) -> Graph:
    rows = {number: row for number, row in enumerate(text.split("\n"), 1) if row.strip()}
    require(rows, "it is empty")
    check_limit(len(rows), MOST_NODES, "nodes")
    form, lines = _form(text), []
    for number, row in rows.items():
        with concerning(f"line {number}"):
            lines.append(_line(row, number, form))
    *body, output = lines
    require(output.op == "OUTPUT", "its last line is no OUTPUT, so the file is cut short")
    require(output.inputs, f"{output}: it returns nothing")
    return Graph(form, _linked(body, output, form), output)


def _form(text: str) -> Form:
    if ";" in text:
        return "semicolon"
    return "numeric" if re.match(r"[^,]*,[^,]*,\s*[0-9]+\s*(,|$)", text, re.MULTILINE) else "comma"


def _line(row: str, number: int, form: Form) -> Line:
    columns = [column.strip() for column in row.split(";" if form == "semicolon" else ",")]
    match form, columns:
        case "semicolon", [name, "ATTRIBUTE" as op]:
            inputs, fields = "", list[str]()
        case "numeric", [name, inputs, code, *fields]:
            op = _OP_CODES.get(code, code)
        case "comma" | "semicolon", [name, inputs, _, op, *fields]:
            pass
        case _:
            raise NetkilnError(f"expected a name, inputs, users and an operator, not {row!r:.80}")
    names = re.findall(r"[^:,\s]+", inputs)
    for word in name, op, *names:
        require(re.fullmatch(r"\w+", word), f"{word!r:.80} is not a name")
    return Line(name, op, tuple(names), _fields(fields), number)


def _fields(columns: list[str]) -> tuple[Field, ...]:
    # A name among the fields ends in the form's list separator.
    source = ", ".join(filter(None, (column.replace(":", "").rstrip(",") for column in columns)))
    try:
        listed = _field(ast.parse(f"[{source}]", mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise NetkilnError(f"cannot read the fields {source!r:.80}") from error
    return tuple(listed) if isinstance(listed, list) else (listed,)


def _field(node: ast.expr) -> Field:
    match node:
        case ast.Constant(int() | float() | None as value):
            return value
        case ast.Name(word):
            return _CONSTANTS.get(word, word)
        case ast.Attribute(ast.Name("torch"), name):
            return f"torch.{name}"
        case ast.UnaryOp(ast.USub(), operand) if isinstance(number := _field(operand), int | float):
            return -number
        case ast.Tuple(items):
            return tuple(map(_field, items))
        case ast.List(items):
            return list(map(_field, items))
        case ast.Call(ast.Name("slice"), [_, _, _] as bounds):
            return slice(*map(_field, bounds))
    raise ValueError(node)


def _linked(body: list[Line], output: Line, form: Form) -> dict[str, Line]:
    """Only the semicolon form has a line for each stored tensor. The others get theirs here."""
    # INIT_PARAM has an underscore and the parameter's path, not the name of the node that reads it.
    declared = {NodeName.of_path(p.name[1:]): p for p in body if p.op == "INIT_PARAM"}
    defined = {line.name for line in body}
    lines: dict[str, Line] = {}
    for line in (*body, output):
        for name in line.mentions:
            if name not in lines:
                implicit = form != "semicolon" and name not in defined
                require(implicit, f"{line}: no earlier line defines {name!r}")
                parameter = declared.get(NodeName.parse(name))
                stored = Line(name, "ATTRIBUTE", (), (), line.number)
                lines[name] = stored if parameter is None else replace(parameter, name=name)
        if line is not output:
            require(line.op != "OUTPUT", f"{line}: more lines follow it")
            require(line.name not in lines, f"{line}: an earlier line has this name")
            lines[line.name] = line
    return lines

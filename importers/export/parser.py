"""From the JSON of `torch._export.serde.schema` to a graph."""

import re
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from netkiln.importers.aten.dtypes import CODES_BY_ELEMENT
from netkiln.importers.export import trees
from netkiln.importers.export.graph import (
    Exported,
    Extent,
    Graph,
    Input,
    Name,
    Node,
    Range,
    TensorType,
)
from netkiln.importers.unavailable import Unavailable
from netkiln.support import DType, NetkilnError, require
from netkiln.support.errors import printable

SCHEMA_VERSION = 8  # the major one. A new minor one only adds.

_ELEMENTS = dict(enumerate(["uint8", "int8", "int16", "int32", "int64"], 1))
_ELEMENTS |= enumerate(["float16", "float32", "float64", "complex32", "complex64"], 6)
_ELEMENTS |= {11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16", 34: "uint32"}
_ELEMENTS |= {35: "uint64", **dict.fromkeys(range(29, 34), "float8")}
_STRIDED = 7
_MEMORY_FORMATS = {1: 0, 2: 2, 3: 3, 4: 1}  # the file's numbers are not those of the operators
_LISTS = {
    **{f"as_{kind}s": f"as_{kind}" for kind in ("tensor", "int", "float", "bool", "string")},
    **{f"as_{kind}s": f"as_{kind}" for kind in ("sym_int", "sym_float", "sym_bool")},
    **{f"as_{kind}_lists": f"as_{kind}s" for kind in ("int", "float")},
    "as_optional_tensors": "as_optional_tensor",
    "as_nested_tensors": "as_tensors",
}
_FRAME = re.compile(r'File "(?P<file>[^"<][^"]*)", line (?P<line>\d+).*(?:\n    +(?P<code>.*))?')
_NOT_THE_USERS = re.compile(r"(^|[/\\])(torch|netkiln[/\\](live|backend))[/\\]")


def parse(program: Any) -> Exported:
    _check_version(program)
    match program:
        case {
            "graph_module": {
                "graph": graph,
                "signature": {"input_specs": list(inputs), "output_specs": list(outputs)},
                "module_call_graph": [{"signature": dict(call)}, *_],
            } as module,
            "range_constraints": dict(ranges),
        }:
            named_tuples = _optional(module, "treespec_namedtuple_fields", {})
            in_paths, out_paths = (
                trees.leaf_paths(call.get(key, ""), named_tuples) for key in ("in_spec", "out_spec")
            )
            names = list(map(str, _optional(call, "forward_arg_names", [])))
            return Exported(
                _graph(graph, ""),
                *_inputs(inputs, iter(trees.argument_paths(in_paths, names))),
                *_outputs(outputs, iter(out_paths)),
                {size: _range(bounds) for size, bounds in ranges.items()},
                list(map(str, _optional(program, "guards_code", []))),
                {k: _extent(x) for k, x in _optional(graph, "sym_int_values", {}).items()},
            )
    raise _malformed("program", program)


def _check_version(program: Any) -> None:
    match program:
        case {"schema_version": {"major": int(major), "minor": int(minor)}}:
            remedy = "upgrade netkiln" if major > SCHEMA_VERSION else "use a newer PyTorch"
            require(
                major == SCHEMA_VERSION,
                f"its schema version is {major}.{minor}, and netkiln reads {SCHEMA_VERSION}.x; "
                f"{remedy}, or give netkiln.load the module itself",
            )
        case _:
            raise NetkilnError("its program has no schema version")


def _malformed(what: str, found: Any) -> NetkilnError:
    return NetkilnError(f"it has a malformed {what}: {found!r:.100}")


def _optional(fields: dict[str, Any], key: str, default: Any) -> Any:
    """Of the default's type."""
    found = fields.get(key) or default
    if not isinstance(found, type(default)):
        raise _malformed(key, found)
    return found


def _inputs(
    specs: list[Any], paths: Iterator[trees.KeyPath]
) -> tuple[list[Input], dict[str, Any], dict[str, str]]:
    fed, fixed, stored = [], {}, {}
    for spec in specs:
        match spec:
            case {"user_input": {"arg": argument}}:
                path = next(paths, ())
                if isinstance(found := _argument(argument, ""), Name):
                    fed.append(Input(found.text, path))
            case {"constant_input": {"name": str(name), "value": value}}:
                fixed[name], _ = _argument(value, ""), next(paths, ())
            case (
                {"parameter": {"arg": {"name": str(name)}, "parameter_name": str(key)}}
                | {"buffer": {"arg": {"name": str(name)}, "buffer_name": str(key)}}
                | {
                    "tensor_constant": {
                        "arg": {"name": str(name)},
                        "tensor_constant_name": str(key),
                    }
                }
            ):
                stored[name] = key
            case {"custom_obj": _} | {"token": _}:
                pass  # only unsupported operators read these
            case _:
                raise _malformed("input", spec)
    return fed, fixed, stored


def _outputs(
    specs: list[Any], paths: Iterator[trees.KeyPath]
) -> tuple[dict[str, Any], dict[str, Name]]:
    outputs, mutations = {}, {}
    for spec in specs:
        match spec:
            case {"user_output": {"arg": argument}}:
                name, result = trees.output_name(next(paths, ())), _argument(argument, "")
                require(name not in outputs, f"two of its outputs have the name {name!r}")
                if not isinstance(result, str | None):
                    outputs[name] = result
            case {"buffer_mutation": {"arg": {"name": str(name)}, "buffer_name": str(key)}} | {
                "parameter_mutation": {"arg": {"name": str(name)}, "parameter_name": str(key)}
            }:
                mutations[key] = Name(name)
            case {"user_input_mutation": _} | {"token": _}:
                pass
            case {"loss_output": _} | {"gradient_to_parameter": _} | {"gradient_to_user_input": _}:
                raise NetkilnError("it is a training graph; export only the model's forward pass")
            case _:
                raise _malformed("output", spec)
    return outputs, mutations


def _range(bounds: Any) -> Range:
    match bounds:
        case {"min_val": int() | None as least, "max_val": int() | None as most}:
            return Range(least, most)
    raise _malformed("range", bounds)


def _graph(graph: Any, prefix: str) -> Graph:
    """The prefix sets its names apart from those of other graphs."""
    match graph:
        case {
            "inputs": list(inputs),
            "nodes": list(nodes),
            "outputs": list(outputs),
            "tensor_values": dict(types),
        }:
            return Graph(
                [_argument(x, prefix) for x in inputs],
                [_node(node, at, prefix) for at, node in enumerate(nodes)],
                [_argument(x, prefix) for x in outputs],
                {prefix + name: tensor_type(meta) for name, meta in types.items()},
            )
    raise _malformed("graph", graph)


def _node(node: Any, position: int, prefix: str) -> Node:
    match node:
        case {"target": str(target), "inputs": list(inputs), "outputs": list(outputs)}:
            results = [_argument(x, prefix) for x in outputs]
            first = next((x.text for x in results if isinstance(x, Name)), f"{prefix}{position}")
            name = prefix + own if (own := _optional(node, "name", "")) else first
            trace = _optional(_optional(node, "metadata", {}), "stack_trace", "")
            arguments = [_named_argument(x, prefix, name) for x in inputs]
            return Node(name, target.removeprefix("torch.ops."), arguments, results, _source(trace))
    raise _malformed("node", node)


def _source(trace: str) -> str:
    """The innermost frame that is the user's."""
    frames = [x for x in _FRAME.finditer(trace) if not _NOT_THE_USERS.search(x["file"])]
    if not frames:
        return ""
    file, line, code = frames[-1].groups()
    return printable(f"{PureWindowsPath(file).name}:{line}" + (f", `{code:.100}`" if code else ""))


def _named_argument(named: Any, prefix: str, node: str) -> tuple[str, Any]:
    match named:
        case {"name": str(name), "arg": {"as_graph": {"name": str(label), "graph": graph}}}:
            return name, _graph(graph, f"{node}/{label}/")
        case {"name": str(name), "arg": argument}:
            return name, _argument(argument, prefix)
    raise _malformed("argument", named)


def _argument(union: Any, prefix: str) -> Any:
    if not isinstance(union, dict) or len(union) != 1:
        raise _malformed("argument", union)
    match next(iter(union.items())):
        case ("as_tensor", {"name": str(name)}) | ("as_name", str(name)):
            return Name(prefix + name)
        case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor", inner:
            return _argument(inner, prefix)
        case kind, list(items) if kind in _LISTS:
            return [_argument({_LISTS[kind]: item}, prefix) for item in items]
        case kind, literal:
            return _literal(kind, literal)


def _literal(kind: str, literal: Any) -> Any:
    match kind, literal:
        case ("as_none", _):
            return None
        case ("as_int", int()) | ("as_bool", bool()) | ("as_string", str()):
            require(kind != "as_int" or -(2**63) <= literal < 2**63, "an integer overflows int64")
            return literal
        case "as_float", float() | int() | "Infinity" | "-Infinity" | "NaN":
            return float(literal)
        case "as_complex", {"real": real, "imag": imaginary}:
            return complex(_literal("as_float", real), _literal("as_float", imaginary))
        case "as_scalar_type", int(code):
            element = _element(code)
            return CODES_BY_ELEMENT.get(element, Unavailable(how_to_avoid(element)))
        case "as_memory_format", int(code) if code in _MEMORY_FORMATS:
            return _MEMORY_FORMATS[code]
        case "as_layout", code:
            return 0 if code == _STRIDED else Unavailable("sparse tensors are not supported")
        case "as_device", _:
            return "cpu"
    return Unavailable(f"it has an argument that netkiln cannot read: {kind!r:.40} {literal!r:.40}")


def dtype_of(element: str) -> DType:
    require(element in CODES_BY_ELEMENT, how_to_avoid(element))
    return np.dtype(element)


def how_to_avoid(element: str) -> str:
    remedy = "; export module.float()" * ("float" in element)
    return f"tensors of {element} are not supported{remedy}"


def _element(code: int) -> str:
    return _ELEMENTS.get(code, f"PyTorch's type number {code}")


def tensor_type(meta: Any) -> TensorType:
    match meta:
        case {
            "dtype": int(code),
            "sizes": list(sizes),
            "strides": list(strides),
            "storage_offset": offset,
            "layout": layout,
        }:
            element = _element(code) if layout == _STRIDED else "a sparse layout"
            sizes, strides = (list(map(_extent, each)) for each in (sizes, strides))
            return TensorType(element, sizes, strides, _extent(offset))
    raise _malformed("type", meta)


def _extent(union: Any) -> Extent:
    match union:
        case {"as_int": int(number)}:
            return int(number)
        case {"as_expr": {"expr_str": str(text)}}:
            return text
    raise _malformed("size", union)

"""Reads a `.pt` archive through PyTorch, which alone can turn its source code into a graph."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from netkiln.importers.torchscript.extensions import torchvision_declared
from netkiln.importers.torchscript.graph import Block
from netkiln.importers.torchscript.objects import module_of
from netkiln.importers.torchscript.packing import is_packed, packed_weights, stored_codes
from netkiln.importers.torchscript.parser import parse
from netkiln.importers.torchscript.script import Script
from netkiln.importers.torchscript.vetting import vetted
from netkiln.importers.unavailable import Unavailable
from netkiln.support import NetkilnError, concerning
from netkiln.support.torch_tensors import from_torch


def read_archive(path: Path, contents: bytes | None) -> Script:
    try:
        import torch
    except ImportError as error:
        raise NetkilnError(
            f"reading {path} needs PyTorch; install netkiln[torch], or compile the text of "
            "print(module.inlined_graph) with the module's state_dict"
        ) from error

    with concerning(path), warnings.catch_warnings(action="ignore"), torchvision_declared(torch):
        archive = vetted(path, contents)
        try:
            module = torch.jit.load(archive.contents, "cpu").eval()
            graph, (_, *arguments) = module.inlined_graph, module.forward.schema.arguments
        except (RuntimeError, ValueError, AttributeError, LookupError) as error:
            reason = " ".join(str(error).split())[:300]
            raise NetkilnError(f"PyTorch cannot load a forward method from it: {reason}") from error
        plain = partial(_plain, torch, {})
        names = [value.debugName() for value in graph.inputs()][1:]
        pairs = list(zip(names, arguments, strict=True))
        constants = (node.output() for node in graph.findAllNodes("prim::Constant"))
        parsed = parse(graph.str(print_source_ranges=False), dict(_modules(graph)))
        return Script(
            _with_types(parsed, archive.example_types),
            plain(module._c),
            constants={value.debugName(): plain(_value_of(value)) for value in constants},
            argument_names={name: argument.name for name, argument in pairs},
            defaults={name: plain(a.default_value) for name, a in pairs if a.has_default_value()},
        )


def _with_types(graph: Block, types: Sequence[str | None]) -> Block:
    """They are those of the last parameters, since the first is the module."""
    untyped = max(len(graph.parameters) - len(types), 0)
    pairs = zip(graph.parameters, [*[None] * untyped, *types], strict=False)
    return replace(graph, parameters=[p._replace(type=type or p.type) for p, type in pairs])


def _modules(block: Any) -> Iterator[tuple[str, str]]:
    """Each value with the path of the module that computes it."""
    for node in block.nodes():
        steps = re.findall(r"(\w+)\(", node.getModuleHierarchy())
        path = ".".join(
            step for step in steps if not step.startswith(("SELF", "UNKNOWN_", "INSTANCE_"))
        )
        yield from ((value.debugName(), path) for value in node.outputs())
        for inner in node.blocks():
            yield from _modules(inner)


def _value_of(constant: Any) -> Any:
    is_function = constant.type().kind() == "FunctionType"
    return Unavailable("it is a function") if is_function else constant.toIValue()


def _plain(torch: Any, arrays: dict[object, Any], item: Any) -> Any:
    """`arrays` keeps one array for a tensor, and one `Module`, however often it is read."""
    plain = partial(_plain, torch, arrays)
    match item:
        case torch.Tensor() if item.is_complex():  # a trace keeps the `1j` of `1j * x` as one
            return Unavailable("it stores complex tensors") if item.dim() else item.item()
        case torch.Tensor() if item.is_quantized:
            return stored_codes(torch, item)
        case torch.Tensor():
            try:
                array = from_torch(item)
            except (TypeError, RuntimeError):
                return Unavailable(f"stored tensors of {item.dtype} are not supported")
            key = item.data_ptr(), array.shape, array.strides, array.dtype
            return arrays.setdefault(key, array)
        case torch.ScriptObject() if is_packed(item):
            return packed_weights(item, plain)
        case torch.ScriptObject():
            return arrays.setdefault(hash(item), module_of(torch, item, plain))
        case torch.device():
            return "cpu"
        case list() | tuple():
            return (list if isinstance(item, list) else tuple)(map(plain, item))
        case dict():
            return {key: plain(value) for key, value in item.items()}
    return item

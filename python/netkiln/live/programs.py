"""An `ExportedProgram`."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, TensorArgument
from torch.utils import _pytree as pytree

from netkiln.importers.export.signatures import signatures
from netkiln.live.objects import Saved
from netkiln.live.running import pytorch_failing, results_of
from netkiln.live.tensors import as_tensor, by_name, plain
from netkiln.support import Array


def saved(program: Any, choices: Sequence[Any]) -> list[Saved]:
    contents, names = archived(program), [spec.name for spec in _arguments_of(program)]
    named = (by_name(each, names) for each in choices)
    return [Saved("export", contents, x, partial(_run, program, x)) for x in named]


def _arguments_of(program: Any) -> list[Any]:
    return [x.arg for x in program.graph_signature.input_specs if x.kind is InputKind.USER_INPUT]


def archived(program: Any) -> bytes:
    archive = io.BytesIO()
    with pytorch_failing("save it"), _plain_outputs(program := _decomposed(program)):
        torch.export.save(program, archive)
    return archive.getvalue()


def _decomposed(program: Any) -> Any:
    """PyTorch rewrites the operators that netkiln lacks. The others stay whole, which is faster."""
    graphs = (
        x.graph for x in program.graph_module.modules() if isinstance(x, torch.fx.GraphModule)
    )
    targets = {node.target for graph in graphs for node in graph.nodes}
    operators = {str(x) for x in targets if isinstance(x, torch._ops.OpOverload)}
    if operators <= signatures().keys():
        return program
    rules = torch.export.default_decompositions().materialize()
    return program.run_decompositions({x: rules[x] for x in rules if str(x) not in signatures()})


@contextmanager
def _plain_outputs(program: Any) -> Iterator[None]:
    call = program.module_call_graph[0].signature
    own = call.out_spec
    call.out_spec = pytree.tree_structure(plain(own.unflatten(range(own.num_leaves))))
    try:
        yield
    finally:
        call.out_spec = own


def _run(program: Any, inputs: Mapping[str, Any], feeds: Mapping[str, Array]) -> list[Array]:
    fed = iter(feeds.values())

    def argument(spec: Any) -> Any:
        if isinstance(spec, ConstantArgument):
            return spec.value
        if isinstance(spec, TensorArgument):
            return as_tensor(next(fed))
        return inputs[spec.name] if spec.name in inputs.keys() - feeds.keys() else next(fed).item()

    with pytorch_failing("run it"):
        positional, named = program.call_spec.in_spec.unflatten(
            map(argument, _arguments_of(program))
        )
        return results_of(program.module(), *positional, **named)

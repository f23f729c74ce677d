"""A `ScriptModule`."""

import copy
import io
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from netkiln.live.objects import Saved
from netkiln.live.running import pytorch_failing
from netkiln.live.tensors import arrays_in, as_tensor, by_name
from netkiln.support import Array


def saved(module: Any, choices: Sequence[Any]) -> list[Saved]:
    archive = io.BytesIO()
    with pytorch_failing("save it"):
        torch.jit.save(module, archive)
        parameters = {x.name: str(x.type) for x in module.forward.schema.arguments[1:]}
    contents, named = archive.getvalue(), (by_name(each, [*parameters]) for each in choices)
    return [Saved("torchscript", contents, x, partial(_run, module, parameters, x)) for x in named]


def _run(
    module: Any, types: Mapping[str, str], inputs: Mapping[str, Any], feeds: Mapping[str, Array]
) -> list[Array]:
    """The tensors in an argument `x` are the feeds `x.0` or `x.key`."""
    arguments = {name: x for name, x in inputs.items() if name not in feeds}
    for label, array in feeds.items():
        name, _, key = label.partition(".")
        if not key:
            arguments[name] = as_tensor(array) if "Tensor" in types[name] else array.item()
        elif "Dict" in types[name]:
            arguments.setdefault(name, {})[key] = as_tensor(array)
        else:
            arguments.setdefault(name, []).append(as_tensor(array))
    with pytorch_failing("run it"), torch.no_grad():
        return arrays_in(copy.deepcopy(module)(**arguments))  # a run may change any attribute

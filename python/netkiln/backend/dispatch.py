"""Finds, for each call of a graph, the code that was compiled for its weights and its sizes."""

import weakref
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch

from netkiln.backend.cache import session_for
from netkiln.backend.capture import Capture, Notes
from netkiln.backend.weights import Watch, can_be_watched
from netkiln.importers import Request, import_model
from netkiln.live.programs import archived, pytorch_failing
from netkiln.pipelines import Options, Target
from netkiln.runtime.session import Session
from netkiln.runtime.workers import MOST_WORKERS
from netkiln.support import NetkilnError, require

_LABEL = Path("torch.compile")


class _Code(NamedTuple):
    session: Session
    fed: dict[str, int]  # by input, the operand's position
    notes: Notes

    def run(self, operands: Sequence[Any]) -> list[Any]:
        for at in self.notes.changed:
            others = (x for place, x in enumerate(operands) if place != at and torch.is_tensor(x))
            is_shared = any(torch._C._is_alias_of(operands[at], x) for x in others)
            require(
                not is_shared, "it changes a tensor that shares memory with another; clone() it"
            )
        feeds = {name: operands[at].numpy(force=True) for name, at in self.fed.items()}
        return self.notes.rebuilt(operands, list(self.session.run(feeds).values()))


class _Frozen(NamedTuple):
    """One graph serves every module of a class, and each has its own weights."""

    watch: Watch
    code: dict[Hashable, _Code | None]  # None where sizes cannot stay symbols


class _ForwardOnly(torch.autograd.Function):  # type: ignore[misc]
    """So that training fails, rather than going on without these gradients."""

    @staticmethod
    def forward(context: Any, result: Any, *sources: Any) -> Any:
        return result.detach()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> NoReturn:
        raise NetkilnError("netkiln compiles for inference, and cannot take gradients")


class CompiledGraph:
    def __init__(self, graph: Any, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self._graph, self._options = graph, Options(Target.named("cpu"), **options)
        nodes = graph.graph.find_nodes(op="placeholder")
        traced = dict(enumerate(node.meta["example_value"] for node in nodes))
        tensors = {at: x for at, x in traced.items() if torch.is_tensor(x)}
        devices = {examples[at].device.type for at in tensors} - {"cpu"}
        require(not devices, f"netkiln takes tensors on the CPU, not on {', '.join(devices)}")
        self._weights = [at for at in tensors if _is_weight(nodes[at], examples[at])]
        self._varying = {
            at: [axis for axis, n in enumerate(x.shape) if isinstance(n, torch.SymInt)]
            for at, x in tensors.items()
        }
        owners = {str(tensors[at].shape[n]): (at, n) for at in tensors for n in self._varying[at]}
        numbers = {at: str(x) for at, x in traced.items() if at not in tensors}
        self._sizes = {at: owners[size] for at, size in numbers.items() if size in owners}
        # Dynamo passes a float that varies as a tensor.
        floats = [at for at in tensors if nodes[at].meta["grapharg"].pass_arg_as_tensor]
        self._settings = sorted(numbers.keys() - self._sizes.keys()) + floats
        self._frozen: dict[tuple[int, ...], _Frozen] = {}

    def __call__(self, *operands: Any) -> list[Any]:
        results = self._run(self._code_for(operands), operands)
        if not torch.is_grad_enabled():
            return results
        sources = [x for x in operands if getattr(x, "requires_grad", False)]
        return [
            _ForwardOnly.apply(x, *sources) if torch.is_tensor(x) and x.is_floating_point() else x
            for x in results
        ]

    def _code_for(self, operands: Sequence[Any]) -> dict[Hashable, _Code | None]:
        weights = [operands[at] for at in self._weights]
        key = tuple(map(id, weights))
        if key not in self._frozen or self._frozen[key].watch.sees_change(weights):
            for weight in weights[:1]:
                weakref.finalize(weight, self._frozen.pop, key, None)
            self._frozen[key] = _Frozen(Watch(weights), {})
        return self._frozen[key].code

    def _run(self, code: dict[Hashable, _Code | None], operands: Sequence[Any]) -> list[Any]:
        """Sizes stay symbols, unless the compiler or the compiled code refuses them."""
        settings = tuple(repr(torch.as_tensor(operands[at]).item()) for at in self._settings)
        shapes = tuple(operands[at].shape for at, axes in self._varying.items() if axes)
        if shapes and (settings, shapes) not in code:
            with suppress(NetkilnError):
                if settings not in code:
                    code[settings] = None
                    code[settings] = self._compiled(operands, has_symbols=True)
                if general := code[settings]:
                    return general.run(operands)
        special = code.get((settings, shapes)) or self._compiled(operands, has_symbols=False)
        code[settings, shapes] = special
        return special.run(operands)

    def _compiled(self, operands: Sequence[Any], *, has_symbols: bool) -> _Code:
        fixed = {at: operands[at] for at in (*self._weights, *self._settings)}
        fed = {f"{at}": at for at in self._varying if at not in fixed}
        axes = {
            name: dict.fromkeys(self._varying[at] * has_symbols, torch.export.Dim.AUTO)
            for name, at in fed.items()
        }
        with pytorch_failing("export its graph"), torch.inference_mode(False), torch.no_grad():
            capture = Capture(self._graph, fixed, self._sizes)
            examples = {name: _like(operands[at]) for name, at in fed.items()}
            exported = torch.export.export(capture, (examples,), {}, dynamic_shapes=(axes,))
        if state := fixed.keys() & capture.notes.changed:  # each call must be given these
            self._weights = [at for at in self._weights if at not in state]
            self._frozen.clear()
            self._code_for(operands)
            return self._compiled(operands, has_symbols=has_symbols)
        request = Request(_LABEL, None, {}, (), {}, format="export", input_names=tuple(fed))
        program = import_model(replace(request, contents=archived(exported))).program
        threads, seed = min(torch.get_num_threads(), MOST_WORKERS), torch.initial_seed()
        return _Code(session_for(program, self._options, threads, seed), fed, capture.notes)


def _is_weight(node: Any, example: Any) -> bool:
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return bool(is_static or isinstance(example, torch.nn.Parameter)) and can_be_watched(example)


def _like(x: Any) -> Any:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype)

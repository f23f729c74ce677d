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
from netkiln.live.programs import archived
from netkiln.live.running import pytorch_failing
from netkiln.live.tensors import as_array
from netkiln.pipelines import Options, Target
from netkiln.runtime.session import Session
from netkiln.runtime.workers import MOST_WORKERS
from netkiln.support import NetkilnError, require

_LABEL = Path("torch.compile")
_GENERAL = "any"  # in place of particular sizes and numbers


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
        feeds = {name: as_array(operands[at]) for name, at in self.fed.items()}
        return self.notes.rebuilt(operands, list(self.session.run(feeds).values()))


class _Frozen(NamedTuple):
    """One graph serves every module of a class, and each has its own weights."""

    watch: Watch
    alive: list[Any]  # weak references, which drop this entry with any of its weights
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
        self._numbers = sorted(numbers.keys() - self._sizes.keys()) + floats
        self._frozen: dict[tuple[int, ...], _Frozen] = {}

    def __call__(self, *operands: Any) -> list[Any]:
        results = self._run(self._code_for(operands), operands)
        watched = operands if torch.is_grad_enabled() else ()
        if not (sources := [x for x in watched if getattr(x, "requires_grad", False)]):
            return results
        return [
            _ForwardOnly.apply(x, *sources) if torch.is_tensor(x) and x.is_floating_point() else x
            for x in results
        ]

    def _code_for(self, operands: Sequence[Any]) -> dict[Hashable, _Code | None]:
        weights = [operands[at] for at in self._weights]
        key = tuple(map(id, weights))
        if key not in self._frozen or self._frozen[key].watch.sees_change(weights):
            alive = [weakref.ref(x, lambda _: self._frozen.pop(key, None)) for x in weights]
            self._frozen[key] = _Frozen(Watch(weights), alive, {})
        return self._frozen[key].code

    def _run(self, code: dict[Hashable, _Code | None], operands: Sequence[Any]) -> list[Any]:
        """Sizes and numbers stay open, unless the compiler or the compiled code refuses that."""
        shapes = (operands[at].shape for at, axes in self._varying.items() if axes)
        key = *shapes, *(repr(as_array(operands[at]).item()) for at in self._numbers)
        if key and key not in code:
            with suppress(NetkilnError):
                if _GENERAL not in code:
                    code[_GENERAL] = None
                    code[_GENERAL] = self._compiled(operands, has_symbols=True)
                if general := code[_GENERAL]:
                    return general.run(operands)
        code[key] = special = code.get(key) or self._compiled(operands, has_symbols=False)
        return special.run(operands)

    def _open_axes(self, at: int) -> Any:
        """As `torch.export` takes them. It may fix an axis, but an integer must stay an input."""
        if at not in self._varying:
            return torch.export.Dim.DYNAMIC
        return dict.fromkeys(self._varying[at], torch.export.Dim.AUTO)

    def _compiled(self, operands: Sequence[Any], *, has_symbols: bool) -> _Code:
        fixed = {at: operands[at] for at in self._weights + self._numbers * (not has_symbols)}
        fed = {f"{at}": at for at in range(len(operands)) if at not in {*fixed, *self._sizes}}
        axes = {name: self._open_axes(at) if has_symbols else None for name, at in fed.items()}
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
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype) if torch.is_tensor(x) else x

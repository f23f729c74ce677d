"""Finds, for each call of a graph, the code that was compiled for its weights and its sizes."""

import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch

from netkiln.backend.code import Code, StateError
from netkiln.backend.weights import Watch, can_be_watched
from netkiln.pipelines import Options, Target
from netkiln.support import NetkilnError, require


class _Variant(NamedTuple):
    """What is compiled in, of the things that Dynamo has seen vary. None leaves them open."""

    sizes: Hashable | None  # with the integers
    floats: Hashable | None


class _Frozen(NamedTuple):
    """One graph serves every module of a class, and each has its own weights."""

    watch: Watch
    alive: list[Any]  # weak references, which drop this entry with any of its weights
    code: dict[_Variant, Code | None]  # None where the compiler has refused


class _ForwardOnly(torch.autograd.Function):  # type: ignore[misc]
    """So that training fails, rather than going on without these gradients."""

    @staticmethod
    def forward(context: Any, result: Any, source: Any) -> Any:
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
            at: axes
            for at, x in tensors.items()
            if (axes := [axis for axis, n in enumerate(x.shape) if isinstance(n, torch.SymInt)])
        }
        owners = {str(tensors[at].shape[n]): (at, n) for at, x in self._varying.items() for n in x}
        numbers = {at: str(x) for at, x in traced.items() if at not in tensors}
        self._sizes = {at: owners[size] for at, size in numbers.items() if size in owners}
        self._integers = sorted(numbers.keys() - self._sizes.keys())
        self._floats = [at for at in tensors if _is_float(nodes[at])]
        self._frozen: dict[tuple[int, ...], _Frozen] = {}

        results = (x and x.meta.get("example_value") for x in graph.graph.output_node().args[0])
        self._have_gradients = [getattr(x, "requires_grad", False) for x in results]
        switches = graph.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        self._last_mode = switches[-1].args[0] if switches else None
        self._reads_storage = any("as_strided" in str(node.target) for node in graph.graph.nodes)

    def __call__(self, *operands: Any) -> list[Any]:
        if self._reads_storage:
            is_shifted = any(x.storage_offset() for x in operands if torch.is_tensor(x))
            require(
                not is_shifted, "as_strided needs tensors that start their memory; clone() them"
            )
        results = self._run(operands)
        for at in (at for at, is_wanted in enumerate(self._have_gradients) if is_wanted):
            with torch.enable_grad():
                results[at] = _ForwardOnly.apply(results[at], torch.ones((), requires_grad=True))
        if self._last_mode is not None:
            torch.set_grad_enabled(self._last_mode)
        return results

    def _run(self, operands: Sequence[Any]) -> list[Any]:
        """Takes the most general code that the compiler, and then the code itself, accepts."""
        code = self._code_for(operands)
        shapes = (operands[at].shape for at in self._varying)
        sizes = *shapes, *(operands[at] for at in self._integers)
        exact = _Variant(sizes, tuple(repr(operands[at].item()) for at in self._floats))
        try:
            for variant in () if exact in code else _more_general(exact, code):
                with suppress(NetkilnError):
                    if variant not in code:
                        code[variant] = None
                        code[variant] = self._compiled(operands, variant)
                    if general := code[variant]:
                        return general.run(operands)
            code[exact] = special = code.get(exact) or self._compiled(operands, exact)
        except StateError as state:
            self._weights = [at for at in self._weights if at not in state.args]
            self._frozen.clear()
            return self._run(operands)
        return special.run(operands)

    def _code_for(self, operands: Sequence[Any]) -> dict[_Variant, Code | None]:
        weights = [operands[at] for at in self._weights]
        key = tuple(map(id, weights))
        if key not in self._frozen or self._frozen[key].watch.sees_change(weights):
            alive = [weakref.ref(x, lambda _: self._frozen.pop(key, None)) for x in weights]
            self._frozen[key] = _Frozen(Watch(weights), alive, {})
        return self._frozen[key].code

    def _compiled(self, operands: Sequence[Any], variant: _Variant) -> Code:
        fixed, axes = {at: operands[at] for at in self._weights}, dict[int, Any]()
        if variant.floats is not None:  # the graph takes the `item()` of each
            fixed |= {at: np.float64(operands[at].item()) for at in self._floats}
        if variant.sizes is None:  # an export may fix an axis, but an integer must stay an input
            axes |= {at: dict.fromkeys(x, torch.export.Dim.AUTO) for at, x in self._varying.items()}
            axes |= dict.fromkeys(self._integers, torch.export.Dim.DYNAMIC)
        else:
            fixed |= {at: operands[at] for at in self._integers}
        return Code(self._graph, operands, fixed, self._sizes, axes, self._options)


def _more_general(exact: _Variant, compiled: Mapping[_Variant, Any]) -> Iterator[_Variant]:
    """Most floats are a layer's settings, so they are left open only once they have changed."""
    if any(variant.floats != exact.floats for variant in compiled):
        yield _Variant(None, None)
    if exact.sizes:
        yield exact._replace(sizes=None)


def _is_weight(node: Any, example: Any) -> bool:
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return bool(is_static or isinstance(example, torch.nn.Parameter)) and can_be_watched(example)


def _is_float(node: Any) -> bool:
    """Dynamo passes a float that varies as a tensor, as it does a NumPy array."""
    argument = node.meta["grapharg"]
    return bool(argument.pass_arg_as_tensor and not argument.is_tensor)

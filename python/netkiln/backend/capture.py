"""Dynamo's graph as a function of values, which `torch.export` can take.

The graph is a piece of a Python function. The rest of that function may notice whether it changed
its operands, how its results lie in memory, and whether they are views.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from netkiln.support.torch_tensors import to_torch

NOTHING = "nothing"  # an input for a graph without any, which PyTorch could not save


def _enter_autocast(*settings: Any) -> Any:
    (context := torch.autocast(*settings)).__enter__()
    return context


def _exit_autocast(context: Any) -> None:
    context.__exit__(None, None, None)


# An export fails on the first of Dynamo's own functions, and passes over the others.
_EXPORTABLE = {
    torch._C._autograd._get_data_attr: torch.detach,
    torch.amp._enter_autocast: _enter_autocast,
    torch.amp._exit_autocast: _exit_autocast,
}


def like(x: Any) -> Any:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype) if torch.is_tensor(x) else x


class Placement(NamedTuple):
    """Of a result that is not simply a new contiguous tensor."""

    owner: int  # the position of the operand whose memory it is in, or else of the first result
    is_operand: bool


class Capture(torch.nn.Module):  # type: ignore[misc]
    """Its results are the graph's, then the changed operands, then the geometry of the placed.

    PyTorch cannot save a graph without results, so such a one gives a 0.
    """

    def __init__(
        self, graph: Any, fixed: Mapping[int, Any], sizes: Mapping[int, tuple[int, int]]
    ) -> None:
        """By position: the operands that are compiled in, and those that are another's size."""
        super().__init__()
        for part in (x for x in graph.modules() if isinstance(x, torch.fx.GraphModule)):
            for node in part.graph.nodes:
                node.target = _EXPORTABLE.get(node.target, node.target)
            part.recompile()
        self.graph, self._fixed, self._sizes = graph, dict(fixed), sizes
        for at, x in fixed.items():
            if torch.is_tensor(x):  # one from inference mode does not count writes
                self.register_buffer(
                    f"operand{at}", like(x).copy_(x) if x.is_inference() else x.detach()
                )
        self._autocast = (
            torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        )
        self.notes = Notes()

    def forward(self, fed: Mapping[str, Any]) -> list[Any]:
        operands = {at: getattr(self, f"operand{at}", x) for at, x in self._fixed.items()}
        operands |= {int(at): x for at, x in fed.items() if at != NOTHING}
        operands |= {at: operands[owner].shape[axis] for at, (owner, axis) in self._sizes.items()}
        tensors = {at: x for at, x in sorted(operands.items()) if torch.is_tensor(x)}
        versions = {at: x._version for at, x in tensors.items()}
        with torch.autocast("cpu", self._autocast) if self._autocast else nullcontext():
            results = list(self.graph(*(operands[at] for at in range(len(operands)))))
        changed = [at for at, x in tensors.items() if x._version != versions[at]]
        placements = _placements(results, tensors)
        self.notes.take(results, changed, placements)
        geometry = (_geometry(results[at], x, tensors) for at, x in placements.items())
        notices = [*(tensors[at] for at in changed), *(n for each in geometry for n in each)]
        return [*results, *notices] if notices or any(self.notes.kinds) else [*results, 0]


class Notes:
    """What tracing showed. `torch.export` undoes any change to a module's own attributes."""

    def take(
        self, results: Sequence[Any], changed: list[int], placements: dict[int, Placement]
    ) -> None:
        self.changed, self.placements = changed, placements
        self.kinds = [None if x is None else torch.is_tensor(x) for x in results]

    def rebuilt(self, operands: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
        """The graph's results. Its changes are written to the operands."""
        tensors = map(to_torch, arrays)
        results: list[Any] = [x if x is None else next(tensors) for x in self.kinds]
        for at in self.changed:
            operands[at].detach().copy_(next(tensors))
        storages: dict[int, Any] = {}
        for at, (owner, is_operand) in self.placements.items():
            x = results[at]
            offset, *strides = (next(tensors).item() for _ in range(1 + x.dim()))
            if is_operand:
                first = operands[owner].storage_offset() + offset
                results[at] = operands[owner].detach().as_strided(x.shape, strides, first)
            else:
                storage = storages.setdefault(owner, torch.UntypedStorage())
                results[at] = _laid_out(x, storage, offset, strides)
        pairs = zip(results, self.kinds, strict=True)
        return [x.item() if is_tensor is False else x for x, is_tensor in pairs]


def _placements(results: Sequence[Any], operands: Mapping[int, Any]) -> dict[int, Placement]:
    tensors, found = {at: x for at, x in enumerate(results) if torch.is_tensor(x)}, {}
    for at, x in tensors.items():
        owners, peers = (
            [place for place, other in each.items() if torch._C._is_alias_of(x, other)]
            for each in (operands, tensors)
        )
        if owners:
            found[at] = Placement(owners[0], is_operand=True)
        elif len(peers) > 1 or not x.is_contiguous():
            found[at] = Placement(peers[0], is_operand=False)
    return found


def _geometry(x: Any, placement: Placement, operands: Mapping[int, Any]) -> list[Any]:
    first = operands[placement.owner].storage_offset() if placement.is_operand else 0
    return [x.storage_offset() - first, *x.stride()]


def _laid_out(x: Any, storage: Any, offset: int, strides: Sequence[int]) -> Any:
    """The storage grows as needed. An axis without a stride is written once."""
    result = x.new_empty(0).set_(storage, offset, x.shape, strides)
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    result[distinct] = x[distinct]
    return result

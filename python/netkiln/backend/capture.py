"""Dynamo's graph as a function of values, which `torch.export` can take.

The graph is a piece of a Python function. The rest of that function may notice whether it changed
its operands, how its results lie in memory, and whether they are views.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

_DATA = torch._C._autograd._get_data_attr


class Placement(NamedTuple):
    """Of a result that is not simply a new contiguous tensor."""

    owner: int  # the position of the operand whose memory it is in, or else of the first result
    is_operand: bool


class Capture(torch.nn.Module):  # type: ignore[misc]
    """Its results are the graph's, then the changed operands, then the geometry of the placed."""

    def __init__(
        self, graph: Any, fixed: Mapping[int, Any], sizes: Mapping[int, tuple[int, int]]
    ) -> None:
        """By position: the operands that are compiled in, and those that are another's size."""
        super().__init__()
        for node in graph.graph.find_nodes(op="call_function", target=_DATA):
            node.target = torch.detach  # which can be exported, and counts writes
        graph.recompile()
        self.graph, self._fixed, self._sizes = graph, dict(fixed), sizes
        for at, operand in fixed.items():
            if torch.is_tensor(operand):
                self.register_buffer(f"operand{at}", operand.detach())
        self.notes = Notes()

    def forward(self, fed: Mapping[str, Any]) -> list[Any]:
        operands = {at: getattr(self, f"operand{at}", x) for at, x in self._fixed.items()}
        operands |= {int(at): x for at, x in fed.items()}
        operands |= {at: operands[owner].shape[axis] for at, (owner, axis) in self._sizes.items()}
        tensors = {at: x for at, x in sorted(operands.items()) if torch.is_tensor(x)}
        versions = {at: x._version for at, x in tensors.items()}
        results = list(self.graph(*(operands[at] for at in range(len(operands)))))
        changed = [at for at, x in tensors.items() if x._version != versions[at]]
        placements = _placements(results, tensors)
        self.notes.take(results, changed, placements)
        geometry = (_geometry(results[at], x, tensors) for at, x in placements.items())
        return [*results, *(tensors[at] for at in changed), *(n for each in geometry for n in each)]


class Notes:
    """What tracing showed. `torch.export` undoes any change to a module's own attributes."""

    def take(
        self, results: Sequence[Any], changed: list[int], placements: dict[int, Placement]
    ) -> None:
        self.changed, self.placements = changed, placements
        self.kinds = [None if x is None else torch.is_tensor(x) for x in results]

    def rebuilt(self, operands: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
        """The graph's results. Its changes are written to the operands."""
        tensors = map(torch.from_numpy, arrays)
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

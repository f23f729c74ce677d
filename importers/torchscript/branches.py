"""A `prim::If` that each run decides."""

from collections.abc import Callable, Iterable
from typing import Any

from netkiln.dialect import Value
from netkiln.importers.branching import Branches
from netkiln.importers.torchscript.builder import RaisedError, ScriptBuilder
from netkiln.importers.torchscript.crossing import Crossing
from netkiln.importers.torchscript.snapshot import Cell, Changes, Snapshot
from netkiln.support.sizes import evaluated, symbols_in


def branch(
    b: ScriptBuilder,
    condition: Value,
    arm: Callable[[bool], list[Any]],
    reachable: Iterable[Any],
    *,
    first: bool = True,
) -> list[Any]:
    """An arm that always raises leaves only a check. It saves time to try that one `first`."""
    result, branches, changes = Cell(), Branches(b, condition), dict[bool, Changes]()
    with b.watching(result, *reachable) as snapshot:
        for holds in first, not first:
            try:
                with branches.arm(holds), b.undecided(snapshot):
                    result.value = tuple(arm(holds))
                    changes[holds] = snapshot.changes()
            except RaisedError as raised:
                b.insist(~condition if holds else condition, str(raised))
                return arm(not holds)
    crossing, values = Crossing(b, snapshot, changes[True]), {}
    crossing.widen(changes[False])
    if crossing.misfits and (usual := _unless_empty(condition)) is not None:
        problem = f"it needs a tensor that is not empty, since {crossing.misfits[0]}"
        b.insist(condition if usual else ~condition, problem)
        return arm(usual)
    for holds in True, False:
        with branches.arm(holds), snapshot.applied(changes[holds]):
            values[holds] = crossing.values(changes[holds])
    pairs = list(zip(values[True], values[False], strict=True))
    selected = [_selected(b, condition, snapshot, *pair) for pair in pairs]
    others = [pair for pair, x in zip(pairs, selected, strict=True) if x is None]
    joined = iter(branches.join([x for x, _ in others], [x for _, x in others]))
    crossing.put(next(joined) if x is None else x for x in selected)
    return list(result.value)


def _unless_empty(condition: Value) -> bool | None:
    """Its usual outcome, if it seems to ask only whether a size is 0."""
    if not (condition.is_symbolic and condition.as_sizes):
        return None
    size = condition.as_sizes[0]
    empty, *others = (evaluated(size, dict.fromkeys(symbols_in(size), n)) for n in (0, 1, 2, 999))
    return None if empty in others else not empty


def _selected(b: ScriptBuilder, condition: Value, outside: Snapshot, *arms: Value) -> Value | None:
    """A choice between known numbers needs no branch, and so can stay a size in symbols."""
    sizes = [x.as_sizes for x in arms if x.is_symbolic]
    are_known = all(x.is_symbolic or x.constant is not None for x in arms)
    if arms[0].rank or not are_known or any(outside.is_inner(*each or ()) for each in sizes):
        return None
    return b.select(condition, *(b.constant(b.known_sizes(x)[0], x.dtype) for x in arms))

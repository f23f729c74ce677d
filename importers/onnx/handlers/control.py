"""Branches and loops."""

from collections.abc import Sequence

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_size, normalize_axis
from netkiln.dialect.spans import Span
from netkiln.importers.branching import Branches, known_truth
from netkiln.importers.compositions.selection import known_integer
from netkiln.importers.looping import Step, empty_stack, loop, rehearsal
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.data import (
    Absent,
    Datum,
    Listed,
    Nibbles,
    Stacked,
    Subgraph,
    Tensors,
    listed,
)
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import NetkilnError, is_fixed, provably, require

_MOST_UNROLLED_BYTES = 16 * 1024  # of the file's nodes, times their repeats


@handles("If", widens_halves=False)
def if_(
    b: Builder, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph
) -> tuple[Datum, ...]:
    graphs = {True: then_branch, False: else_branch}
    if (known := known_truth(b, condition)) is not None:
        return tuple(graphs[known]())
    branches, results, tensors = Branches(b, condition), {}, {}
    for holds, graph in graphs.items():
        with branches.arm(holds):
            results[holds] = graph()
            tensors[holds] = [None if _is_empty(x) else _as_tensor(b, x) for x in results[holds]]
    kinds = [[isinstance(x, Value) for x in given] for given in results.values()]
    require(kinds[0] == kinds[1], "the branches do not give the same kinds of values")
    pairs = list(zip(*tensors.values(), strict=True))
    require(all(pair != (None, None) for pair in pairs), "both branches give an empty sequence")
    for holds, own in tensors.items():
        with branches.arm(holds):
            for at, other in enumerate(tensors[not holds]):
                if own[at] is None and other is not None:
                    own[at] = b.full((0,) * other.rank, 0, other.dtype)
    return tuple(map(_like, branches.join(*tensors.values()), results[True]))


def _is_empty(datum: Datum) -> bool:
    return isinstance(datum, Listed) and not datum.items


def _as_tensor(b: Builder, datum: Datum) -> Value:
    if isinstance(datum, Absent):
        raise NetkilnError("whether an optional value is empty depends on a tensor's values")
    if isinstance(datum, Nibbles):
        raise NetkilnError(f"it carries {datum!r}")
    return datum if isinstance(datum, Value) else datum.stacked(b)


def _like(tensor: Value, datum: Datum) -> Datum:
    return tensor if isinstance(datum, Value) else Stacked(tensor)


def _tensors(data: Sequence[Datum]) -> list[Value]:
    tensors = [datum for datum in data if isinstance(datum, Value)]
    require(len(tensors) == len(data), "expected tensors, not sequences or optional values")
    return tensors


@handles("Loop", widens_halves=False)
def loop_(
    b: Builder, count: Value | None, condition: Value | None, *initial: Datum, body: Subgraph
) -> tuple[Datum, ...]:
    """As in ONNX Runtime, the body's condition counts even if the loop is given none."""
    kept, true = len(initial), b.constant(True)
    steps = None if count is None else known_integer(count)
    starts = true if condition is None else condition
    is_short = steps is not None and provably(steps * body.file_bytes <= _MOST_UNROLLED_BYTES)
    if (
        is_short
        and is_fixed(steps)
        and (results := _unrolled(b, body, steps or 0, starts, initial))
    ):
        return results
    first = _first_tensors(b, body, initial)

    def step(number: Value, carried: list[Value]) -> Step:
        goes_on, *results = body(number, true, *map(_like, carried, initial))
        following = (
            b.slice(old, 0, 0, 0) if _is_empty(new) else _as_tensor(b, new)
            for old, new in zip(carried, results, strict=False)
        )
        return Step(list(following), _tensors(results[kept:]), *_tensors([goes_on]))

    last, stacks = loop(b, step, first, count=count, condition=starts)
    return *map(_like, last, initial), *stacks


def _unrolled(
    b: Builder, body: Subgraph, steps: int, condition: Value, initial: Sequence[Datum]
) -> tuple[Datum, ...] | None:
    """Then sizes stay fixed, and constants fold. None if only a run can say when the loop ends."""
    with rehearsal(b):  # so that a loop that stays one leaves no first step behind
        more, *_ = body(b.constant(0, np.int64), b.constant(True), *initial)
        if known_truth(b, *_tensors([more])) is None:
            return None
    carried, rows = list(initial), list[list[Value]]()
    for number in range(steps):
        if (goes_on := known_truth(b, condition)) is None:
            return None
        if not goes_on:
            break
        more, *results = body(b.constant(number, np.int64), b.constant(True), *carried)
        (condition,), carried = _tensors([more]), results[: len(carried)]
        rows.append(_tensors(results[len(carried) :]))
    stacks = (b.stack(column, 0) for column in zip(*rows, strict=True))
    return (*carried, *stacks) if rows else None


def _first_tensors(b: Builder, body: Subgraph, initial: Sequence[Datum]) -> list[Value]:
    """An empty sequence takes its rank from what a step puts into it."""
    if not any(map(_is_empty, initial)):
        return [_as_tensor(b, datum) for datum in initial]
    with rehearsal(b) as (number, nest):
        _, *results = body(number, b.constant(True), *initial)
        filled = [_as_tensor(b, x) for x in results[: len(initial)]]
    return [
        empty_stack(b, nest, later.shape[1:], later.dtype) if _is_empty(x) else _as_tensor(b, x)
        for x, later in zip(initial, filled, strict=False)
    ]


@handles("Scan", widens_halves=False)
def scan(
    b: OnnxBuilder,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
) -> tuple[Value, ...]:
    require(b.opset >= 9, "its first version, with a batch axis, is not supported")
    require(0 < num_scan_inputs <= len(inputs), f"it cannot scan {num_scan_inputs} inputs")
    initial, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    sequences = [
        _in_order(b, b.move_axis(x, axis, 0), is_reversed=back)
        for x, axis, back in _with_settings(scanned, scan_input_axes, scan_input_directions)
    ]
    steps = sequences[0].shape[0]
    for x in sequences:
        steps = common_size(steps, x.shape[0], "the scanned inputs differ in length")

    def step(number: Value, carried: list[Value]) -> Step:
        results = _tensors(body(*carried, *(b.gather(x, number) for x in sequences)))
        return Step(results[: len(carried)], results[len(carried) :])

    last, stacks = loop(b, step, initial, count=steps)
    settings = _with_settings(stacks, scan_output_axes, scan_output_directions)
    return *last, *(
        b.move_axis(_in_order(b, x, is_reversed=back), 0, axis) for x, axis, back in settings
    )


def _in_order(b: Builder, x: Value, *, is_reversed: bool) -> Value:
    return b.take(x, 0, Span.sliced(x.shape[0], None, None, -1)) if is_reversed else x


def _with_settings(
    tensors: Sequence[Value], axes: Ints | None, directions: Ints | None
) -> list[tuple[Value, int, bool]]:
    axes, directions = (given or [0] * len(tensors) for given in (axes, directions))
    require(len(axes) == len(directions) == len(tensors), "expected an axis for each tensor")
    settings = zip(tensors, axes, directions, strict=True)
    return [(x, normalize_axis(axis, x.rank), bool(back)) for x, axis, back in settings]


@handles("SequenceMap", widens_halves=False)
def sequence_map(
    b: Builder, sequence: Tensors, *others: Value | Listed | Stacked, body: Subgraph
) -> tuple[Listed, ...]:
    count = len(items := listed(b, sequence))
    columns = [[x] * count if isinstance(x, Value) else listed(b, x) for x in others]
    require(count and all(len(x) == count for x in columns), "its sequences are empty or unequal")
    rows = [_tensors(body(*arguments)) for arguments in zip(items, *columns, strict=True)]
    return tuple(Listed(column, column[0].dtype) for column in zip(*rows, strict=True))

"""tract's scans and recurrent layers."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from netkiln.dialect import Value, ops
from netkiln.dialect.ops.checks import normalize_axis, with_size
from netkiln.importers import compositions as c
from netkiln.importers.looping import Step, enclosing_steps, loop
from netkiln.importers.nnef.arguments import convert
from netkiln.importers.nnef.builder import Body, NnefBuilder, described
from netkiln.importers.nnef.registry import operation
from netkiln.support import NetkilnError, is_fixed, quoted, require


class _Scanned(NamedTuple):
    parameter: str
    sequence: Value
    axis: int
    chunk: int  # the entries of a step, which is negative for a scan from the end


class _Whole(NamedTuple):
    parameter: str
    tensor: Value


class _State(NamedTuple):
    parameter: str
    initial: Value
    result: str


class _Output(NamedTuple):
    result: str
    kind: Literal["full", "last"]
    axis: int
    chunk: int = 1  # which early models lack


Row = TypeVar("Row", _Scanned, _Whole, _State, _Output)


def _rows(b: NnefBuilder, given: Any, row: type[Row]) -> list[Row]:
    """From an array of tuples."""
    types, least = row.__annotations__.values(), len(row._fields) - len(row._field_defaults)
    fits = isinstance(given, list) and all(
        isinstance(items, list) and least <= len(items) <= len(types) for items in given
    )
    require(fits, f"expected tuples of {quoted(row._fields)}, not {described(given)}")
    return [
        row(*(convert(b, *pair) for pair in zip(items, types, strict=False))) for items in given
    ]


def _identifier(name: str, declared: Sequence[str]) -> str:
    """tract writes a node's own name, of which the body's is the nearest identifier."""
    escaped = "".join(letter if letter.isalnum() else "_" for letter in name)
    for candidate in name, escaped, f"_{escaped}":
        if candidate in declared:
            return candidate
    raise NetkilnError(f"the body has no {name!r}, only {quoted(declared)}")


def _by_step(b: NnefBuilder, scanned: _Scanned) -> Value:
    """The chunks along a new first axis."""
    _, x, axis, chunk = scanned
    axis, width = normalize_axis(axis, x.rank), abs(chunk)
    require(width and is_fixed(width), f"a step cannot take {chunk} entries")
    require(x.shape[axis] % width == 0, f"axis {axis} of {x} does not form chunks of {width}")
    chunks = b.reshape(x, with_size(x.shape, axis, x.shape[axis] // width, width))
    return b.move_axis(chunks, axis, 0)


def _joined(b: NnefBuilder, stack: Value, output: _Output) -> Value:
    """The steps' results along the output's own axis."""
    axis, steps, shape = (
        normalize_axis(output.axis, stack.rank - 1),
        stack.shape[0],
        stack.shape[1:],
    )
    # With wider ones, tract leaves part of the output unwritten.
    require(output.chunk >= 0 or shape[axis] == 1, "an output from the end takes one entry a step")
    return b.reshape(b.move_axis(stack, 0, axis), with_size(shape, axis, steps * shape[axis]))


def _is_reversed(scanned: list[_Scanned], outputs: list[_Output]) -> bool:
    """Where directions are mixed, tract's results change with its optimizations."""
    directions = {x.chunk < 0 for x in scanned} | {x.chunk < 0 for x in outputs if x.kind == "full"}
    require(len(directions) == 1, "its sequences and its full outputs must run in one direction")
    return directions.pop()


def _successors(body: Body, states: list[_State]) -> list[str]:
    """tract pairs the states with them by their order, whatever the names say."""
    names = [_identifier(x.result, body.results) for x in states]
    taken = (body.parameters.index(_identifier(x.parameter, body.parameters)) for x in states)
    given = [body.results.index(name) for _, name in sorted(zip(taken, names, strict=True))]
    require(given == sorted(set(given)), "the body must give its states in the order it takes them")
    return names


def _kept(b: NnefBuilder, state: _State) -> Value:
    require(not enclosing_steps(), "a pulsed scan within another is not supported")
    initial = b.computed(state.initial)
    if initial is None:
        raise NetkilnError(
            f"the state {state.parameter!r} of a pulsed scan must start as a constant"
        )
    return b.emit(ops.State(b.constant(initial), f"scan {len(b.updates)}: {state.parameter}"))


@operation
def tract_core_scan(
    b: NnefBuilder,
    body: str,
    scan: Any,
    full: Any,
    state: Any,
    output: Any,
    skip: int = 0,
    reset_every_turn: bool | int = False,
    external_state: bool | int = False,
) -> Value | list[Value]:
    """In a pulsed graph, a run goes on from the states that the last one left."""
    require(not skip, "`skip`, which delays a pulsed scan, is not supported")
    require(body in b.bodies, f"there is no fragment {body!r} with a body")
    fragment, scanned, whole = b.bodies[body], _rows(b, scan, _Scanned), _rows(b, full, _Whole)
    states, outputs = _rows(b, state, _State), _rows(b, output, _Output)
    outputs = [x._replace(result=_identifier(x.result, fragment.results)) for x in outputs]
    require(scanned, "it has nothing to scan")
    sequences, reverse = (
        {x.parameter: _by_step(b, x) for x in scanned},
        _is_reversed(scanned, outputs),
    )
    steps, successors = sequences[scanned[0].parameter].shape[0], _successors(fragment, states)
    require(steps > 0, f"the sequence {scanned[0].sequence} is empty")
    for chunks in sequences.values():
        require(chunks.shape[0] == steps, "its sequences differ in their number of steps")
    stacked = sorted({x.result for x in outputs if x.kind == "full" or x.result not in successors})

    def step(number: Value, before: list[Value]) -> Step:
        given = {x.parameter: x.tensor for x in whole}
        given |= {x.parameter: value for x, value in zip(states, before, strict=True)}
        given |= {name: b.gather(chunks, number) for name, chunks in sequences.items()}
        results = fragment.expand(
            {_identifier(n, fragment.parameters): x for n, x in given.items()}
        )
        return Step([results[name] for name in successors], [results[name] for name in stacked])

    is_kept = b.is_pulsed and not reset_every_turn and not external_state
    initial = [_kept(b, x) if is_kept else x.initial for x in states]
    carried, stacks = loop(b, step, initial, count=steps, reverse=reverse)
    if is_kept:
        b.updates += [b.emit(ops.Update(*pair)) for pair in zip(initial, carried, strict=True)]
    stack_of = dict(zip(stacked, stacks, strict=True))
    last = {name: c.pick(b, x, 0, 0 if reverse else steps - 1) for name, x in stack_of.items()}
    last.update(zip(successors, carried, strict=True))
    values = [
        _joined(b, stack_of[x.result], x) if x.kind == "full" else last[x.result] for x in outputs
    ]
    return values[0] if len(values) == 1 else values


def _gates(b: NnefBuilder, sums: Value, state: Value, count: int, hidden: int) -> Value:
    """Shaped like the state, whose rows they must match in number."""
    require(state.rank and state.shape[-1] == hidden, f"{state} is no state of width {hidden}")
    return b.reshape(sums, with_size(state.shape, state.rank - 1, count * hidden))


@operation
def tract_core_gru_epilogue(
    b: NnefBuilder, xh: Value, rh: Value, h_prev: Value, hidden: int
) -> Value:
    xh, rh, h_prev = b.unified(xh, rh, h_prev)
    new, old = (_gates(b, sums, h_prev, 3, hidden) for sums in (xh, rh))
    return c.Cell(b, "zrh").gru(new, old, h_prev)


@operation
def tract_core_lstm_epilogue(
    b: NnefBuilder, preact: Value, c_prev: Value, hidden: int
) -> list[Value]:
    preact, c_prev = b.unified(preact, c_prev)
    return c.Cell(b, "iofc").lstm(_gates(b, preact, c_prev, 4, hidden), c_prev)

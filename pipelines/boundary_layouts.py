"""Gives inputs and outputs the layouts that the caller has and wants.

The transforms that this adds cancel against those of `assign-layouts`.
"""

from collections import deque
from collections.abc import Iterator, Mapping

from netkiln.dialect import Builder, Layout, Program, Value, ops
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.interface import retype_argument, signature_of, update_function_type
from netkiln.dialect.layout import channels_first, inverse, reordering
from netkiln.dialect.walking import is_kiln, operations
from netkiln.support import TensorSpec, concerning, quoted, require

_KEEP_AXES = ops.Elementwise, ops.Concat, ops.Slice, ops.Pad, ops.Gather, ops.Reduce, ops.Softmax


def set_boundary_layouts(
    program: Program, inputs: Mapping[str, str], outputs: Mapping[str, str]
) -> None:
    """A layout is that of the caller's array, as in NHWC, or NHWC:NCHW to state the model's too."""
    with program.editing() as b:
        for function in program.functions:
            signature = signature_of(function)
            for name, text in inputs.items():
                position = _position("input", name, signature.inputs)
                with concerning(f"the layout of input {name!r}"), ir.Location.name(name):
                    _set_input(b, function, function.arguments[position], text)
            for name, text in outputs.items():
                position = _position("output", name, signature.outputs)
                with concerning(f"the layout of output {name!r}"), ir.Location.name(name):
                    _set_output(b, function, position, text)
            update_function_type(function)


def _position(role: str, name: str, specs: Mapping[str, TensorSpec]) -> int:
    require(name in specs, f"there is no {role} {name!r} to lay out, only {quoted(specs)}")
    return list(specs).index(name)


def _set_input(b: Builder, function: func.FuncOp, argument: ir.Value, text: str) -> None:
    x = Value(argument, b)
    given, own = _layouts(b, function, x, text)
    sizes = Layout(own).sizes(x.shape)
    # A partial block's padding is cut off in channels-last order, which convolutions want.
    plain = own.replace("C", "") + "C" * ("C" in own) if given.blocks else own

    def in_own_layout() -> ir.Value:
        laid_out = b.layout_transform(Value(argument, b), str(given), plain)
        for axis, letter in enumerate(plain):
            laid_out = b.slice(laid_out, axis, 0, sizes[letter])
        return b.layout_transform(laid_out, plain, own).handle

    retype_argument(argument, TensorSpec(given.shape(sizes), x.dtype), in_own_layout)


def _set_output(b: Builder, function: func.FuncOp, position: int, text: str) -> None:
    *_, terminator = function.entry_block
    y = Value(terminator.operands[position], b)
    wanted, own = _layouts(b, function, y, text)
    with ir.InsertionPoint(terminator):
        terminator.operands[position] = b.layout_transform(y, own, str(wanted)).handle


def _layouts(b: Builder, function: func.FuncOp, value: Value, text: str) -> tuple[Layout, str]:
    """The caller's layout, and the model's own."""
    require(isinstance(text, str), f"expected a layout such as 'NHWC', not {text!r}")
    theirs, _, stated = text.partition(":")
    layout = Layout.parse(theirs)
    require(len(layout.axes) == value.rank, f"{value} does not have the axes of {theirs}")
    own = stated or _traced_layout(b, value) or _conventional_layout(b, function, value)
    require(own, f"cannot tell the model's own; state it after a colon, as in {theirs}:NCHW")
    reordering(layout.axes, own)
    return layout, own


def _traced_layout(b: Builder, start: Value) -> str:
    """The names that the nearest windowed op has for a value's axes, if they can be followed."""
    pending, seen = deque([(start, tuple(range(start.rank)))]), {start.handle}
    while pending:
        value, places = pending.popleft()  # where each axis of `start` lies in `value`
        for operation in _neighbours(value):
            op, result = b.read(operation), Value(operation.results[0], b)
            is_result = result.handle == value.handle
            if isinstance(op, ops.Windowed) and (is_result or op.input.handle == value.handle):
                return "".join(op.layout[place] for place in places)
            if isinstance(op, ops.Transpose | ops.LayoutTransform) and op.permutation:
                order = op.permutation if is_result else inverse(op.permutation)
                steps = [(op.input if is_result else result, tuple(order[p] for p in places))]
            elif isinstance(op, _KEEP_AXES):
                steps = [(other, places) for other in (result, *op.operands.values())]
            else:
                continue
            for step in steps:
                if step[0].rank == start.rank and step[0].handle not in seen:
                    seen.add(step[0].handle)
                    pending.append(step)
    return ""


def _neighbours(value: Value) -> Iterator[ir.OpView]:
    owners = (value.handle.owner, *(use.owner for use in value.handle.uses))
    return (x for x in owners if not isinstance(x, ir.Block) and is_kiln(x) and len(x.results))


def _conventional_layout(b: Builder, function: func.FuncOp, value: Value) -> str:
    """Channels come first in every format, unless the model shows otherwise somewhere."""
    windowed = (op for op in map(b.read, operations(function)) if isinstance(op, ops.Windowed))
    if value.rank < 2 or not all(op.layout.startswith("NC") for op in windowed):
        return ""
    return "NC" if value.rank == 2 else channels_first(value.rank - 2)

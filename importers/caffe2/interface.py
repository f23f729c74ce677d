"""Tells a predict net's inputs from its weights, which Caffe2 lists together."""

from collections.abc import Sequence
from dataclasses import dataclass

from netkiln.importers.caffe2.interpreter import check_supported
from netkiln.importers.caffe2.net import Net, Operator
from netkiln.importers.caffe2.registry import HANDLERS
from netkiln.importers.names import check_inputs, check_outputs, how_to_give_shape
from netkiln.importers.request import Request
from netkiln.support import NetkilnError, TensorSpec, quoted, require

_ALIASES = "Alias", "AliasWithName"


@dataclass(frozen=True)
class Interface:
    net: Net  # the operators that the outputs need
    inputs: dict[str, TensorSpec]
    weights: list[str]
    outputs: Sequence[str]


def find_interface(
    predict: Net, init: Net, request: Request, declared: dict[str, TensorSpec]
) -> Interface:
    """A blob read before it is written is an input if it has a shape, and otherwise a weight."""
    made, written = init.written(), predict.written()
    external = dict.fromkeys([*predict.external_inputs, *predict.free_blobs()])
    outputs = request.outputs or predict.external_outputs or _implied_outputs(predict)
    check_outputs(outputs, written | made | external.keys())
    _check_aliases(predict, outputs)
    net = predict.needed_for(outputs)
    for op in net.walk():
        for nested in op.nets.values():
            _check_aliases(nested, [*op.results, *op.reads])
    check_supported(net, request.walk, predict)

    readers = net.free_blobs()
    sources = dict.fromkeys([*readers, *(name for name in outputs if name not in written)])
    candidates = [name for name in predict.free_blobs() if name not in made]
    check_inputs((name for name in request.inputs if name not in external), candidates)
    specs = request.input_specs(declared)
    wanted = sources.keys() | request.inputs.keys()  # a named input stays, needed or not
    inputs = {name: specs[name] for name in external if name in specs and name in wanted}
    weights = [name for name in sources if name not in inputs]
    if missing := [name for name in weights if name not in made]:
        raise NetkilnError(_explain_missing(missing, readers, has_init=bool(init.operators)))
    return Interface(net, inputs, weights, outputs)


def _implied_outputs(net: Net) -> list[str]:
    """For a net that lists none: the results that nothing reads."""

    def is_side_output(name: str, op: Operator) -> bool:
        return name != op.outputs[0] and op.type in HANDLERS and HANDLERS[op.type].side_outputs

    outputs = [name for name, op in net.unread_results().items() if not is_side_output(name, op)]
    require(outputs, "the net computes nothing")
    return outputs


def _check_aliases(net: Net, outputs: Sequence[str]) -> None:
    """Two names share storage after an Alias, so a write to one can change what the other holds."""
    pairs = [
        (position, {*op.inputs, *op.outputs})
        for position, op in enumerate(net.operators)
        if op.type in _ALIASES
    ]
    for position, names in pairs:
        later = enumerate(net.operators[position + 1 :], position + 2)
        after, writer = next(((at, op) for at, op in later if names & op.may_write), (0, None))
        if writer is None or writer.type in _ALIASES:
            continue
        rest = Net(net.operators[after:]).needed_for(outputs)
        if stale := (names - writer.may_write) & {
            *rest.free_blobs(),
            *(set(outputs) - rest.written()),
        }:
            raise NetkilnError(f"{writer} overwrites an Alias of {quoted(stale)}; make that a Copy")


def _explain_missing(missing: list[str], readers: dict[str, Operator], *, has_init: bool) -> str:
    first = missing[0]
    reader = f", read by {readers[first]}," if first in readers else ""
    others = f" So does {quoted(missing[1:])}." if missing[1:] else ""
    for_weights = (
        "the init net lacks it, so check that the two files belong together and are whole"
        if has_init
        else "pass the init net as weights= (--weights)"
    )
    return (
        f"{first!r}{reader} has no value or shape.{others} "
        f"For an input, {how_to_give_shape(first)}. For a weight, {for_weights}."
    )

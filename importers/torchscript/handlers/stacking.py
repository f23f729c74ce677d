"""Between tensors and lists whose length a run decides."""

from typing import Any

from netkiln.dialect import Value
from netkiln.importers import compositions as c
from netkiln.importers.aten.promotion import Number, result_type
from netkiln.importers.aten.registry import handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.torchscript import lists
from netkiln.importers.torchscript.builder import ScriptBuilder
from netkiln.importers.torchscript.handlers.containers import List
from netkiln.importers.torchscript.lists import Run
from netkiln.support import DType, is_fixed, require
from netkiln.support.limits import unrolled


@handles("prim::tolist")
def numbers_of(b: ScriptBuilder, x: Value, rank: int, kind: int) -> Any:
    require(rank == x.rank, f"{x} does not make a list of {rank} level(s)")
    if not rank:
        return b.number(x)
    if rank == 1 and not is_fixed(x.size):
        return [Run(Tensor(b.widened(x)), holds_numbers=True)]
    return [numbers_of(b, c.pick(b, x, 0, at), rank - 1, kind) for at in unrolled(x.shape[0])]


def _check_has_run(items: List) -> None:
    require(lists.has_run(items), f"it is not supported for the items {items!r:.80}")


@handles("stack")
def stack_run(b: ScriptBuilder, items: List, axis: int = 0) -> Value:
    _check_has_run(items)
    require(lists.length_of(items) > 0, "there is nothing to stack")
    return b.move_axis(lists.stacked(b, items), 0, axis)


@handles("cat concat concatenate")
def concat_run(b: ScriptBuilder, items: List, axis: int = 0) -> Value:
    _check_has_run(items)
    require(lists.length_of(items) > 0, "there is nothing to concatenate")
    return lists.joined(b, items, axis)[0]


@handles("tensor as_tensor")
def tensor_of_run(b: ScriptBuilder, items: List, dtype: DType | None = None, *_: Any) -> Value:
    _check_has_run(items)
    numbers = lists.stacked(b, items)
    return b.cast(numbers, result_type(Number(numbers)) if dtype is None else dtype)

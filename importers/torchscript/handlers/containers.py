"""Lists, tuples and dicts."""

from typing import Any, TypeAlias

import numpy as np

from netkiln.dialect import Builder
from netkiln.importers.aten.arguments import Integer, Known, Scalar
from netkiln.importers.aten.promotion import promoted
from netkiln.importers.aten.registry import handles
from netkiln.importers.torchscript import lists
from netkiln.importers.torchscript.builder import ScriptBuilder
from netkiln.importers.torchscript.lists import Run
from netkiln.support import is_fixed, maximum, require
from netkiln.support.limits import MOST_ITEMS, check_limit

List: TypeAlias = list[Any]
Dict: TypeAlias = dict[Any, Any]
Items: TypeAlias = List | tuple[Any, ...]


@handles("prim::ListConstruct")
def make_list(b: Builder, *items: Any) -> List:
    return list(items)


@handles("prim::TupleConstruct")
def make_tuple(b: Builder, *items: Any) -> tuple[Any, ...]:
    return items


@handles("prim::DictConstruct")
def make_dict(b: Builder, *items: Any) -> Dict:
    require(len(items) % 2 == 0, "a dict's key has no value")
    return dict(zip(map(_checked, items[::2]), items[1::2], strict=True))


def _checked(key: Any) -> Any:
    require(isinstance(key, str | int | float), "a dict's keys must be strings or known numbers")
    return key


@handles("dict")
def as_dict(b: Builder, pairs: list[tuple[Any, ...]] | Dict | None = None) -> Dict:
    listed = pairs.items() if isinstance(pairs, dict) else pairs or ()
    return make_dict(b, *(x for pair in listed for x in pair))


@handles("list copy")
def listed(b: Builder, items: Items) -> List:
    return list(items)


@handles("prim::ListUnpack prim::TupleUnpack")
def unpack(b: ScriptBuilder, items: Items) -> List:
    return list(_spelled_out(b, items))


@handles("len")
def length(b: Builder, items: Items | Dict | str) -> int:
    return lists.length_of(items) if isinstance(items, list) else len(items)


def _spelled_out(b: ScriptBuilder, items: Items) -> Items:
    if isinstance(items, list) and lists.has_run(items):
        lists.spell_out(b, items)
    return items


def _is_direct(items: Items, index: Integer) -> bool:
    """Whether it is known which of the Python list's items is meant."""
    if not isinstance(index, int) or not is_fixed(index):
        return False
    return not lists.has_run(items[: index + 1] if index >= 0 else items[index:])


def _position(b: ScriptBuilder, items: Items, index: int) -> int:
    if not _is_direct(items, index):
        _spelled_out(b, items)
    if not -len(items) <= index < len(items):
        b.fail(f"a list of {len(items)} has no item {index}")
    return index


@handles("__getitem__ prim::TupleIndex select")
def item_at(b: ScriptBuilder, items: Items, index: Integer) -> Any:
    if isinstance(index, int) and _is_direct(items, index):
        return items[_position(b, items, index)]
    if not items:
        b.fail("an empty list has no items")
    return lists.item_at(b, items, lists.value_of(b, index))


@handles("__getitem__")
def item_under(b: Builder, items: Dict, key: str | Known) -> Any:
    require(_checked(key) in items, f"the dict has no key {key!r}")
    return items[key]


@handles("get")
def get(b: Builder, items: Dict, key: str | Known, default: Any = None) -> Any:
    return items.get(_checked(key), default)


@handles("keys")
def keys(b: Builder, items: Dict) -> List:
    return list(items)


@handles("values")
def values(b: Builder, items: Dict) -> List:
    return list(items.values())


@handles("items")
def pairs(b: Builder, items: Dict) -> List:
    return list(items.items())


@handles("__contains__")
def contains(b: ScriptBuilder, items: List | Dict, item: Scalar | str) -> Scalar:
    if all(isinstance(x, int | float | str) for x in (item, *items)):
        return item in items
    if not items:
        return False
    sought, held = promoted(b, b.with_rank(lists.value_of(b, item), 1), lists.stacked(b, [*items]))
    return b.number(b.reduce("sum", b.cast(b.equal(held, sought), np.int32), [0]) > 0)


@handles("slice")
def part(b: ScriptBuilder, items: List, start: int | None, stop: int | None, step: int = 1) -> List:
    require(step, "a slice's step cannot be zero")
    return list(_spelled_out(b, items))[start:stop:step]


@handles("prim::TupleSlice")
def tuple_part(b: ScriptBuilder, items: Items) -> Items:
    return items[b.attribute("beg", "int") : b.attribute("end", "int")]


@handles("add")
def joined(b: Builder, items: List, more: List) -> List:
    return extend(b, list(items), more)


@handles("mul")
def repeated(b: ScriptBuilder, items: List, times: int) -> List:
    if items and not is_fixed(times):
        return [lists.repeated(b, items, maximum(times, 0))]
    check_limit(len(items) * times, MOST_ITEMS, "items of a list")
    return items * times


@handles("append")
def append(b: Builder, items: List, item: Any) -> List:
    items.append(item)
    return items


@handles("extend add_")
def extend(b: Builder, items: List, more: List) -> List:
    check_limit(len(items) + len(more), MOST_ITEMS, "items of a list")
    items += more
    return items


@handles("insert")
def insert(b: ScriptBuilder, items: List, index: int, item: Any) -> None:
    if index:
        _spelled_out(b, items)
    items.insert(index, item)


@handles("pop")
def pop(b: ScriptBuilder, items: List, index: int = -1) -> Any:
    return items.pop(_position(b, items, index))


@handles("Delete")
def delete_at(b: ScriptBuilder, items: List, index: int) -> None:
    pop(b, items, index)


@handles("reverse")
def reverse(b: ScriptBuilder, items: List) -> None:
    items[:] = (lists.reversed_run(b, x) if isinstance(x, Run) else x for x in items[::-1])


@handles("_set_item")
def set_item_at(b: ScriptBuilder, items: List, index: Integer, item: Any) -> List:
    if isinstance(index, int) and _is_direct(items, index):
        items[_position(b, items, index)] = item
    else:
        items[:] = [lists.with_item(b, items, lists.value_of(b, index), item)]
    return items


@handles("_set_item")
def set_item_under(b: Builder, items: Dict, key: str | Known, item: Any) -> None:
    items[_checked(key)] = item


@handles("update")
def update(b: Builder, items: Dict, more: Dict) -> None:
    items.update(more)


@handles("clear")
def clear(b: Builder, items: List | Dict) -> None:
    items.clear()

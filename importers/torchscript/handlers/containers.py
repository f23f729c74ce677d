"""Lists, tuples and dicts."""

from typing import Any, TypeAlias

from netkiln.dialect import Builder
from netkiln.importers.aten.arguments import Known
from netkiln.importers.aten.registry import handles
from netkiln.importers.torchscript.builder import ScriptBuilder
from netkiln.support import require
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
    is_keyed = all(isinstance(key, str | int | float) for key in items[::2])
    require(is_keyed and len(items) % 2 == 0, "a dict's keys must be strings or known numbers")
    return dict(zip(items[::2], items[1::2], strict=True))


@handles("dict")
def empty_dict(b: Builder) -> Dict:
    return {}


@handles("list copy prim::ListUnpack prim::TupleUnpack")
def listed(b: Builder, items: Items) -> List:
    return list(items)


@handles("len")
def length(b: Builder, items: Items | Dict | str) -> int:
    return len(items)


def _position(items: Items, index: int) -> int:
    require(-len(items) <= index < len(items), f"a list of {len(items)} has no item {index}")
    return index


@handles("__getitem__ prim::TupleIndex select")
def item_at(b: Builder, items: Items, index: int) -> Any:
    return items[_position(items, index)]


@handles("__getitem__")
def item_under(b: Builder, items: Dict, key: str | Known) -> Any:
    require(key in items, f"the dict has no key {key!r}")
    return items[key]


@handles("get")
def get(b: Builder, items: Dict, key: str | Known, default: Any = None) -> Any:
    return items.get(key, default)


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
def contains(b: Builder, items: list[Known | str] | Dict, item: Known | str) -> bool:
    return item in items


@handles("slice")
def part(b: Builder, items: List, start: int | None, stop: int | None, step: int = 1) -> List:
    require(step, "a slice's step cannot be zero")
    return items[start:stop:step]


@handles("prim::TupleSlice")
def tuple_part(b: ScriptBuilder, items: Items) -> Items:
    return items[b.attribute("beg", "int") : b.attribute("end", "int")]


@handles("add")
def joined(b: Builder, items: List, more: List) -> List:
    return extend(b, list(items), more)


@handles("mul")
def repeated(b: Builder, items: List, times: int) -> List:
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
def insert(b: Builder, items: List, index: int, item: Any) -> None:
    items.insert(index, item)


@handles("pop")
def pop(b: Builder, items: List, index: int = -1) -> Any:
    return items.pop(_position(items, index))


@handles("Delete")
def delete_at(b: Builder, items: List, index: int) -> None:
    pop(b, items, index)


@handles("reverse")
def reverse(b: Builder, items: List) -> None:
    items.reverse()


@handles("_set_item")
def set_item_at(b: Builder, items: List, index: int, item: Any) -> List:
    items[_position(items, index)] = item
    return items


@handles("_set_item")
def set_item_under(b: Builder, items: Dict, key: str | Known, item: Any) -> None:
    items[key] = item

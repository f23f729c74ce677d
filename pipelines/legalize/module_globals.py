"""Values that last as long as a loaded artifact."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from netkiln.dialect.bindings import ir, util


class MutableGlobal:
    """Declared at the insertion point. An index starts as 0."""

    def __init__(self, name: str, type: ir.Type) -> None:
        self.name, self.type = name, type
        zero = ir.IntegerAttr.get(type, 0) if isinstance(type, ir.IndexType) else None
        declared = ir.TypeAttr.get(type)
        util.GlobalOp(name, declared, sym_visibility="private", is_mutable=True, initial_value=zero)

    def load(self) -> ir.Value:
        return util.GlobalLoadOp(self.type, self.name).result

    def store(self, value: ir.Value) -> None:
        util.GlobalStoreOp(value, self.name)


def define_global(symbol: str, type: ir.Type, initial: Callable[[], ir.Value]) -> None:
    """What `initial` emits runs once, on loading."""
    util.GlobalOp(symbol, ir.TypeAttr.get(type), sym_visibility="private")
    with initializing():
        util.GlobalStoreOp(initial(), symbol)


@contextmanager
def initializing() -> Iterator[None]:
    initializer = util.InitializerOp(ir.TypeAttr.get(ir.FunctionType.get([], [])))
    with ir.InsertionPoint(initializer.regions[0].blocks.append()):
        yield
        util.ReturnOp([])

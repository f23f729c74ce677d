"""Values that last as long as a loaded artifact."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from netkiln.dialect.bindings import ir, util


class MutableGlobal:
    """Declared at the insertion point. A number starts as `initial`."""

    def __init__(self, name: str, type: ir.Type, initial: int = 0) -> None:
        self.name, self.type = name, type
        is_number = isinstance(type, ir.IndexType | ir.IntegerType)
        first = ir.IntegerAttr.get(type, initial) if is_number else None
        declared = ir.TypeAttr.get(type)
        util.GlobalOp(
            name, declared, sym_visibility="private", is_mutable=True, initial_value=first
        )

    def load(self) -> ir.Value:
        return util.GlobalLoadOp(self.type, self.name).result

    def store(self, value: ir.Value) -> None:
        util.GlobalStoreOp(value, self.name)


def define_setter(name: str, variable: MutableGlobal) -> None:
    """A function that a session can call."""
    setter = util.FuncOp(name, ir.TypeAttr.get(ir.FunctionType.get([variable.type], [])))
    with ir.InsertionPoint(block := setter.regions[0].blocks.append(variable.type)):
        variable.store(block.arguments[0])
        util.ReturnOp([])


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

"""The graph's inputs."""

from collections.abc import Mapping, Sequence

from netkiln.dialect import Value
from netkiln.dialect.program import Definition
from netkiln.importers.names import how_to_give_shape
from netkiln.importers.nnef import syntax
from netkiln.importers.nnef.arguments import Ints
from netkiln.importers.nnef.builder import type_name
from netkiln.importers.nnef.handlers.tract import tract_dtype
from netkiln.importers.nnef.interpreter import Interpreter
from netkiln.support import DType, NetkilnError, Shape, TensorSpec, is_float, is_integer, require


class Externals:
    """What the user gives overrides a declaration, and sets the symbols in its shape.

    The graph computes in the float type that it declares. A user who gives a wider one gets the
    outputs in that too.
    """

    def __init__(
        self, main: Definition, interpreter: Interpreter, given: Mapping[str, TensorSpec | Shape]
    ) -> None:
        self._main, self._interpreter, self._given = main, interpreter, given
        self._widened: dict[DType, DType] = {}

    def input(self, name: str, call: syntax.Invocation) -> Value:
        b, shape, dtype = self._interpreter.builder, call.argument(0, "shape"), self._dtype(call)
        if shape is None:
            raise NetkilnError("it needs a value for 'shape'")
        given = self._given[name] if name in self._given else self._declared_shape(name, shape)
        spec = given if isinstance(given, TensorSpec) else TensorSpec(given, dtype)
        if isinstance(shape, syntax.Items):
            self._set_symbols(shape.items, spec.shape)
        x = self._main.add_input(name, spec)
        if b.result_is_quantized and is_integer(spec.dtype):
            return x  # codes
        fits = type_name(spec.dtype) == type_name(dtype)
        require(fits, f"it holds {dtype}, but the given input holds {spec.dtype}")
        if not is_float(dtype):
            return x
        if spec.dtype.itemsize > dtype.itemsize:
            self._widened[dtype] = spec.dtype
        return b.cast(x, dtype)

    def as_output(self, value: Value) -> Value:
        return self._interpreter.builder.cast(value, self._widened.get(value.dtype, value.dtype))

    def _dtype(self, call: syntax.Invocation) -> DType:
        if datum_type := call.argument(1, "datum_type"):
            return tract_dtype(self._interpreter.attribute(datum_type, str, {}))
        return self._interpreter.builder.dtype_named(call.generic or "scalar")

    def _declared_shape(self, name: str, shape: syntax.Expression) -> Shape:
        for node in shape.walk():
            if isinstance(node, syntax.Name) and node.name not in self._interpreter.symbols:
                remedy = how_to_give_shape(name, _literal_sizes(shape))
                raise NetkilnError(f"its shape depends on the symbol {node.name!r}; {remedy}")
        return tuple(self._interpreter.attribute(shape, Ints, {}))

    def _set_symbols(self, declared: Sequence[syntax.Expression], shape: Shape) -> None:
        require(len(declared) == len(shape), f"it has {len(declared)} axes, but {shape} is given")
        for extent, size in zip(declared, shape, strict=True):
            if isinstance(extent, syntax.Name):
                first = self._interpreter.symbols.setdefault(extent.name, size)
                require(first == size, f"the symbol {extent.name!r} is given as {first} and {size}")


def _literal_sizes(shape: syntax.Expression) -> list[int | None]:
    extents = shape.items if isinstance(shape, syntax.Items) else []
    values = (extent.value if isinstance(extent, syntax.Literal) else None for extent in extents)
    return [value if isinstance(value, int) else None for value in values]

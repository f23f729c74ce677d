"""Stored tensors, and those among them that `update` changes between runs."""

from netkiln.dialect import Value, ops
from netkiln.importers.nnef.builder import NnefBuilder, type_name
from netkiln.importers.nnef.container import Container
from netkiln.importers.nnef.tensors import StoredBlocks, decode_tensor
from netkiln.importers.seeding import drawn
from netkiln.support import NetkilnError, TensorSpec, concerning, is_integer, require


class Variables:
    """Without a container, the contents are drawn from a seed."""

    def __init__(self, builder: NnefBuilder, container: Container | None) -> None:
        self._b, self._container = builder, container
        self._stored: dict[str, Value] = {}
        self._states: dict[str, Value] = {}
        self.updates: dict[str, Value] = {}

    def stored(self, label: str, shape: tuple[int, ...], generic: str) -> Value:
        """Quantized data comes as its codes. Variables with one label share their data."""
        if label not in self._stored:
            spec = TensorSpec(shape, self._b.dtype_named(generic))
            container = self._container
            self._stored[label] = (
                self._b.constant(drawn(label, spec))
                if container is None
                else self._read(container, label, spec)
            )
        value = self._stored[label]
        require(value.shape == shape, f"{label}.dat has the shape {value.shape}, not {shape}")
        return value

    def _read(self, container: Container, label: str, declared: TensorSpec) -> Value:
        b, name = self._b, f"{label}.dat"
        data = container.read(name)
        if data is None:
            raise NetkilnError(
                f"{container.root} has no {name}; to time the graph without weights, use "
                "weights=netkiln.SEEDED (--seeded)"
            )
        with concerning(name):
            if isinstance(tensor := decode_tensor(data), StoredBlocks):
                return b.reshape(tensor.rows.emit(b), tensor.shape)
            items, is_quantized = tensor
            # tract declares any type as scalar, and has marked plain integers as codes.
            if b.is_tract or (b.result_is_quantized and is_integer(items.dtype)):
                return b.constant(items)
            require(not is_quantized, "it holds quantized codes, which graph.quant does not list")
            stored, wanted = type_name(items.dtype), type_name(declared.dtype)
            require(stored == wanted, f"it holds {stored} items, not {wanted} ones")
        return b.constant(b.in_default_type(items))

    def state(self, label: str, initial: Value) -> Value:
        if label not in self._states:
            contents = self._b.computed(initial)
            assert contents is not None
            self._states[label] = self._b.emit(ops.State(self._b.constant(contents), label))
        return self._states[label]

    def update(self, label: str, value: Value) -> Value:
        require(label not in self.updates, f"the variable {label!r} is updated twice")
        state = self._states[label]
        value = self._b.cast(self._b.unified(state, value)[1], state.dtype)
        self.updates[label] = self._b.emit(ops.Update(state, value))
        return value

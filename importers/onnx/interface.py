"""The shapes of a model's inputs."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import onnx

from netkiln.importers.names import how_to_give_shape
from netkiln.importers.onnx.tensors import element_type
from netkiln.support import NetkilnError, Shape, TensorSpec, concerning, provably, require
from netkiln.support.sizes import symbol

Dimensions = list[int | str]  # a symbol may be empty


def input_specs(
    inputs: Sequence[onnx.ValueInfoProto], given: Mapping[str, TensorSpec | Shape]
) -> dict[str, TensorSpec]:
    """What one input's shape puts in a symbol's place stands there in the others too."""
    declared = {value.name: _dimensions(value) for value in inputs}
    shapes = {name: x.shape if isinstance(x, TensorSpec) else x for name, x in given.items()}
    symbols = {
        symbol: size
        for name, shape in shapes.items()
        for symbol, size in _bindings(name, declared[name], shape)
    }
    taken = {str(size) for sizes in (*declared.values(), *shapes.values()) for size in sizes or ()}
    specs = {}
    for value in inputs:
        name, example = value.name, given.get(value.name)
        with concerning(f"input {name!r}"):
            dtype = element_type(value.type.tensor_type.elem_type)
            if isinstance(example, TensorSpec):
                require(example.dtype == dtype, f"the model takes {dtype}, not {example.dtype}")
            shape = shapes[name] if name in shapes else _own(name, declared[name], symbols, taken)
        specs[name] = TensorSpec(shape, dtype)
    return specs


def _dimensions(value: onnx.ValueInfoProto) -> Dimensions | None:
    kind = value.type.WhichOneof("value")
    require(kind == "tensor_type", f"input {value.name!r} is a {kind}, not a tensor")
    if not value.type.tensor_type.HasField("shape"):
        return None
    sizes = value.type.tensor_type.shape.dim
    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param for d in sizes
    ]


def _bindings(name: str, declared: Dimensions | None, shape: Shape) -> Iterator[tuple[str, int]]:
    """A fixed size cannot be overridden, because the graph may have it built in."""
    if declared is None:
        return
    pairs = list(zip(declared, shape, strict=False))
    fits = len(declared) == len(shape) and all(
        isinstance(d, str) or provably(d == n) for d, n in pairs
    )
    require(fits, f"input {name!r} has the shape {declared} in the model, and cannot be {shape}")
    yield from ((d, n) for d, n in pairs if isinstance(d, str) and d.strip("?"))


def _own(
    name: str, declared: Dimensions | None, symbols: Mapping[str, int], taken: set[str]
) -> Shape:
    """A size that the file leaves without a name is named after its input and its axis."""
    if declared is None:
        raise NetkilnError(f"the model leaves it open; {how_to_give_shape(name)}")

    def unnamed(axis: int) -> str:
        return next(
            text for n in itertools.count(1) if (text := f"{name}{'_' * n}{axis}") not in taken
        )

    return tuple(
        symbols.get(size, symbol(size if size.strip("?") else unnamed(axis)))
        if isinstance(size, str)
        else size
        for axis, size in enumerate(declared)
    )

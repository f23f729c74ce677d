"""What a handler sees of an operator: its inputs as values, and its arguments, strictly typed."""

import builtins
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any, Literal, TypeAlias

import numpy as np

from netkiln.dialect import Value
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers.caffe2.blobs import Blob, Int8, plain
from netkiln.importers.caffe2.net import Operator
from netkiln.importers.caffe2.schema import numpy_dtype
from netkiln.importers.compositions.selection import integers
from netkiln.importers.walk import Walk
from netkiln.support import Array, DType, NetkilnError, is_integer, quoted, require

# The methods below take these names.
Int: TypeAlias = builtins.int
Float: TypeAlias = builtins.float

# Other operators fall back to the default engine.
_IN_DNNLOWP = """Add AveragePool BatchMatMul ChannelShuffle Concat Conv ConvRelu ElementwiseLinear
    FC Gather GroupNorm Int8Add Int8AveragePool Int8ChannelShuffle Int8Concat Int8Conv Int8ConvRelu
    Int8Dequantize Int8FC Int8FCRelu Int8MaxPool Int8Quantize Int8Relu Int8Sigmoid Int8Sum
    Int8SumRelu MaxPool Mul Relu Sigmoid SpatialBN Sum SumRelu Tanh"""


class Node:
    """An argument without a `default` is required."""

    def __init__(
        self, operator: Operator, walk: Walk, workspace: MutableMapping[str, Blob]
    ) -> None:
        self.operator = operator
        self.walk = walk
        self.workspace = workspace
        self._arguments: dict[str, Any] = {}
        for argument in operator.proto.arg:
            first = self._arguments.setdefault(argument.name, argument)
            require(first is argument or first == argument, f"{argument.name!r} is given twice")

    @property
    def type(self) -> str:
        return self.operator.type

    @property
    def input_count(self) -> Int:
        return len(self.operator.inputs)

    @property
    def output_count(self) -> Int:
        return len(self.operator.outputs)

    @property
    def engine(self) -> str:
        """The first of its engines that changes results, or else ""."""
        engines = (
            str(self.operator.proto.engine).split(",") if self.type in _IN_DNNLOWP.split() else []
        )
        return next((engine for engine in engines if engine.startswith("DNNLOWP")), "")

    def blob(self, position: Int) -> Blob:
        require(position < self.input_count, f"it needs at least {position + 1} input(s)")
        name = self.operator.inputs[position]
        require(name in self.workspace, f"nothing has written its input {name!r}")
        return self.workspace[name]

    def input(self, position: Int, rank: Int | None = None) -> Value:
        value = plain(self.blob(position), self.operator.inputs[position])
        if rank not in (None, value.rank):
            name = self.operator.inputs[position]
            raise NetkilnError(f"its input {name!r} must have rank {rank}, but is {value}")
        return value

    def int8(self, position: Int) -> Int8:
        blob, name = self.blob(position), self.operator.inputs[position]
        if not isinstance(blob, Int8):
            raise NetkilnError(
                f"its input {name!r} has no scale; it must come from an Int8 operator, or be "
                "described in the net's `input_qshape_info`"
            )
        return blob

    def rebound(self, blobs: Mapping[Int, Blob]) -> "Node":
        """The same operator on other inputs."""
        changes = {self.operator.inputs[position]: blob for position, blob in blobs.items()}
        return Node(self.operator, self.walk, ChainMap(changes, self.workspace))

    def inputs(self, count: Int | None = None) -> list[Value]:
        """All of them, of which there must be `count`, or else at least one."""
        require(count in (None, self.input_count), f"it takes {count} input(s)")
        return [self.input(position) for position in range(max(self.input_count, 1))]

    def optional_input(self, position: Int) -> Value | None:
        return self.input(position) if position < self.input_count else None

    def constant(self, position: Int) -> Array:
        """An input that decides an axis or a scale."""
        x = self.input(position)
        if (array := x.builder.known(x) if x.is_symbolic else x.constant) is None:
            raise NetkilnError(
                f"its input {self.operator.inputs[position]!r} decides a shape, so it must be "
                "known at compile time; have the init net fill it"
            )
        return array

    def sizes(self, position: Int, *, signed: bool = False) -> list[Int]:
        """An input's integers, which are measured if they depend on values."""
        x, name = self.input(position), self.operator.inputs[position]
        require(is_integer(x.dtype), f"its input {name!r} must hold integers")
        return integers(x.builder, x, signed=signed)

    def size(self, position: Int) -> Int:
        x, name = self.input(position), self.operator.inputs[position]
        require(x.size == 1, f"its input {name!r} must be one number")
        return self.sizes(position)[0]

    def has(self, name: str, field: str | None = None) -> bool:
        """Whether an argument is given and, if `field` is, in that field."""
        return name in self._arguments and (field is None or field in self._fields(name))

    def _fields(self, name: str) -> list[str]:
        return [field.name for field, _ in self._arguments[name].ListFields() if field.number > 1]

    def argument(self, name: str, field: str, default: Any = None) -> Any:
        if name not in self._arguments:
            require(default is not None, f"the argument {name!r} is missing")
            return default
        given, value = self._fields(name), getattr(self._arguments[name], field)
        empty_list = not given and len(field) > 1
        require(
            field in given or empty_list,
            f"the argument {name!r} must be in the field {field!r}, but has {quoted(given)}",
        )
        return value

    def int(self, name: str, default: Int | None = None) -> Int:
        return builtins.int(self.argument(name, "i", default))

    def count(self, name: str, default: Int | None = None) -> Int:
        number = self.int(name, default)
        require(number > 0, f"the argument {name!r} must be positive, not {number}")
        return number

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.int(name, default))

    def float(self, name: str, default: Float | None = None) -> Float:
        return builtins.float(self.argument(name, "f", default))

    def string(self, name: str, default: str) -> str:
        return str(self.argument(name, "s", default.encode()), errors="replace")

    def ints(self, name: str, default: Iterable[Int] | None = None) -> list[Int]:
        return list(self.argument(name, "ints", default))

    def floats(self, name: str, default: Iterable[Float] | None = None) -> Array:
        return np.asarray(self.argument(name, "floats", default), np.float32)

    def dtype(self, name: str, default: str | None = None) -> DType:
        """A DataType, by number or by name."""
        if self.has(name, "i"):
            return numpy_dtype(self.int(name))
        require(default or self.has(name), f"the argument {name!r} is missing")
        return numpy_dtype(self.string(name, default or ""))

    def axis(self, rank: Int, default: Int, name: str = "axis") -> Int:
        return normalize_axis(self.int(name, default), rank)

    @property
    def order(self) -> Literal["NCHW", "NHWC"]:
        order = self.string("order", "NCHW")
        require(order.upper() in ("NCHW", "NHWC"), f"the order must be NCHW or NHWC, not {order!r}")
        return "NCHW" if order.upper() == "NCHW" else "NHWC"

    def channel_axis(self, x: Value) -> Int:
        require(x.rank >= 2, f"expected a batch axis and a channel axis, not {x}")
        return 1 if self.order == "NCHW" else x.rank - 1

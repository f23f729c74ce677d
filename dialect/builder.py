"""The one way that ops enter the IR."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netkiln.dialect import ops
from netkiln.dialect.bindings import ir
from netkiln.dialect.layout import channels_last
from netkiln.dialect.op import OPS, Op
from netkiln.dialect.ops.checks import (
    broadcast_shape,
    common_dtype,
    is_one,
    normalize_axis,
    with_size,
)
from netkiln.dialect.region import Region
from netkiln.dialect.scope import Scope
from netkiln.dialect.size_folding import MOST_SIZES, folded_sizes
from netkiln.dialect.spans import Span
from netkiln.dialect.value import Operand, Value
from netkiln.dialect.window import Window
from netkiln.support import (
    Array,
    DType,
    Kind,
    NetkilnError,
    Shape,
    TensorSpec,
    is_fixed,
    is_float,
    is_integer,
    maximum,
    possibly,
    provably,
    require,
    require_all,
)
from netkiln.support.dtypes import BFLOAT16
from netkiln.support.limits import MOST_OPS, check_computed, check_limit, check_tensor
from netkiln.support.sizes import (
    KNOWLEDGE,
    as_size,
    measured_in,
    most,
    refuse,
    simplified,
    strict_equality,
)

_MOST_INLINE_ELEMENTS = 32
# Folding must not undo what keeps an artifact small, such as a broadcast or 8-bit weights.
_MOST_FOLDING_GROWTH = 2
_ALWAYS_FOLDED_BYTES = 4096
_MOST_MEASURED = 4  # symbols in the length of a concatenation; a kernel takes each as an argument
_OPAQUE = ops.Seed, ops.State, ops.Weight  # a weight that is not constant is a placeholder

P = ParamSpec("P")


def compute(op: Op, arguments: Mapping[str, object], specs: list[TensorSpec]) -> list[Array]:
    """Applies an op's NumPy meaning, and holds it to the op's shape rule."""
    with np.errstate(all="ignore"):
        given = op.evaluate(**arguments)
    arrays = list(map(np.asarray, given if isinstance(given, list) else [given]))
    for at, spec in enumerate(specs):
        if spec.dtype == BFLOAT16:  # NumPy widens it wherever it meets a Python float
            arrays[at] = arrays[at].astype(BFLOAT16, copy=False)
    assert (found := list(map(TensorSpec.of, arrays))) == specs, f"{op} gave {found}, not {specs}"
    return arrays


def _check_range(sizes: Sequence[int], dtype: DType) -> None:
    """The op would wrap around, and an expression does not."""
    if is_integer(dtype) and dtype != np.int64:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        fits = (bound for size in sizes for bound in (size >= low, size <= high))
        require_all(fits, f"its arithmetic on sizes overflows {dtype}")


def _emits(op: Callable[P, Op]) -> Callable[Concatenate["Builder", P], Value]:
    return lambda builder, /, *args, **kwargs: builder.emit(op(*args, **kwargs))


def _broadcasts(op: Callable[[Value, Value], Op]) -> Callable[["Builder", Operand, Operand], Value]:
    return lambda builder, lhs, rhs: builder.emit(op(*builder.aligned(lhs, rhs)))


class Builder:
    """Emits at MLIR's current insertion point and location.

    `emit` takes any op. The other methods are shorthands that also accept what the ops themselves
    do not: negative axes, plain numbers, and operands of unequal rank.
    """

    def __init__(self, weights: dict[str, Array]) -> None:
        self.weights = weights
        self._created = 0
        self._varying: set[ir.Value] = set()  # so that asking again takes no second search

    def emit(self, op: Op) -> Value:
        """As `emit_all`, for an op with one result."""
        (result,) = self.emit_all(op)
        return result

    def emit_all(self, op: Op) -> Sequence[Value]:
        """Checks an op, and returns its results: folded if they can be, or else newly created."""
        with strict_equality(False):
            specs = op.infer_all()
            for spec in specs:
                check_tensor(spec.shape)
                for size in itertools.filterfalse(is_fixed, spec.shape):
                    require(size >= 0, f"the shape {spec.shape} has a negative size")
            return self.fold(op, specs) or self.create(op, specs)

    def create(self, op: Op, specs: list[TensorSpec]) -> Sequence[Value]:
        self._created += 1
        check_limit(self._created, MOST_OPS, "ops")
        return [Value(result, self) for result in op.to_ir(specs).results]

    def fold(self, op: Op, specs: list[TensorSpec]) -> Sequence[Value] | None:
        if not (operands := op.operands) or not specs:
            return None
        if isinstance(simpler := op.simplify(), Op):
            return self.emit_all(simpler)
        if simpler is not None or op.regions:
            return [simpler] if isinstance(simpler, Value) else simpler
        if not all(is_fixed(*spec.shape) for spec in specs):
            return None
        if not any(spec.size for spec in specs):
            return [self.constant(np.empty(spec.shape, spec.dtype)) for spec in specs]
        if sizes := folded_sizes(op, specs[0]):
            _check_range(sizes, specs[0].dtype)
            return [self.sizes(sizes, specs[0])]
        arrays = {name: x.constant for name, x in operands.items() if x.constant is not None}
        if len(arrays) < len(operands) or not op.is_foldable or op.has_symbols:
            return None
        budget = _MOST_FOLDING_GROWTH * sum(array.nbytes for array in arrays.values())
        is_too_large = sum(spec.nbytes for spec in specs) > max(budget, _ALWAYS_FOLDED_BYTES)
        if is_too_large and not isinstance(op, ops.LayoutTransform):  # which pads packed weights
            return None
        return list(map(self.constant, compute(op, arrays, specs)))

    def region(self, body: Callable[..., Sequence[Value]], *arguments: TensorSpec) -> Region:
        """`body` takes a value for each argument, emits the ops, and gives the results."""
        region = Region.new(self, *arguments)
        with ir.InsertionPoint(region.block):
            region.finish(body(*region.arguments))
        return region

    def read(self, operation: ir.OpView) -> Op | None:
        """Describes an operation, if it is one of the dialect's."""
        op = OPS.get(operation.operation.name)
        if op is None:
            return None
        operands = [Value(operand, self) for operand in operation.operands]
        regions = [Region(region.blocks[0], self) for region in operation.regions]
        return op.from_ir(operands, regions, dict(operation.attributes))

    def contents(self, value: Value) -> Array | None:
        handle = value.handle
        if not isinstance(handle, ir.OpResult) or len(handle.owner.operands):
            return None
        match value.producer:
            case ops.Constant(array):
                return array
            case ops.Weight(name):
                return self.weights.get(name)
        return None

    def computed(self, value: Value) -> Array | None:
        """As `contents`, but also for what was left unfolded to keep the artifact small."""
        arrays: dict[ir.Value, Array] = {}
        for step in self._steps_from_constants(value):
            op = step.producer
            if (array := step.constant) is None:
                assert op is not None
                check_computed(step.size)
                operands = {name: arrays[x.handle] for name, x in op.operands.items()}
                array = compute(op, operands, op.infer_all())[step.handle.result_number]
            arrays[step.handle] = array
        return arrays.get(value.handle)

    def known(self, value: Value) -> Array:
        """As `computed`, for what decides a shape or a setting."""
        if (array := self.computed(value)) is None:
            if value.is_symbolic:
                refuse(*value.as_sizes or ())
            raise NetkilnError("it must be known at compile time, but depends on the inputs")
        return array

    def known_sizes(self, value: Value) -> list[int]:
        """As `known`, but flattened, and the elements may be in symbols."""
        return (
            list(value.as_sizes or ()) if value.is_symbolic else self.known(value).ravel().tolist()
        )

    def sizes_in(self, value: Value) -> tuple[int, ...] | None:
        if isinstance(op := value.producer, ops.Sizes):
            return op.values
        array = value.constant
        if array is None or array.size > MOST_SIZES or not np.isfinite(array).all():
            return None
        return tuple(map(int, array.flat)) if (array % 1 == 0).all() else None

    def _steps_from_constants(self, value: Value) -> list[Value]:
        """What a value needs, in order and ending with itself. Nothing, if it needs an input."""
        steps: dict[ir.Value, Value] = {}
        path = [value]
        while path:
            op = path[-1].producer
            is_opaque = isinstance(op, _OPAQUE) and path[-1].constant is None
            if (
                op is None
                or op.regions
                or op.has_symbols
                or is_opaque
                or path[-1].handle in self._varying
            ):
                self._varying.update(step.handle for step in path)
                return []
            if waiting := [x for x in op.operands.values() if x.handle not in steps]:
                path.append(waiting[0])
            else:
                steps[path[-1].handle] = path[-1]
                path.pop()
        return list(steps.values())

    def constant(self, contents: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """Small constants are inline. Large ones go to the table of weights."""
        listed = contents if isinstance(contents, list | tuple) else [contents]
        if not is_fixed(*listed):
            shape = [len(listed)] * (listed is contents)
            return self.sizes(listed, TensorSpec(shape, np.int64 if dtype is None else dtype))
        with np.errstate(over="ignore"):
            array = np.asarray(contents, dtype)
        if array.size <= _MOST_INLINE_ELEMENTS:
            return self.emit(ops.Constant(array))
        name = self._fresh_weight_name()
        self.weights[name] = array
        return self.emit(ops.Weight(name, TensorSpec.of(array)))

    def sizes(self, values: Sequence[Any], spec: TensorSpec) -> Value:
        if is_fixed(*values):
            return self.constant(np.array(values).astype(spec.dtype).reshape(spec.shape))
        return self.emit(ops.Sizes(tuple(map(as_size, values)), spec))

    def iota(self, count: int) -> Value:
        if not is_fixed(count):
            return self.emit(ops.Iota(count))
        check_computed(count)
        return self.constant(np.arange(count, dtype=np.int64))

    def placeholder(self, spec: TensorSpec) -> Value:
        """A tensor of which only the shape is known. It serves a report, and cannot be compiled."""
        return self.emit(ops.Weight("", spec))

    def _fresh_weight_name(self) -> str:
        location = ir.Location.current
        stem = name = location.name_str if isinstance(location, ir.NameLoc) else "weight"
        serial = len(self.weights)
        while name in self.weights:
            name, serial = f"{stem}.{serial}", serial + 1
        return name

    def aligned(self, *operands: Operand) -> list[Value]:
        """Makes operands ready for an elementwise op, lining their axes up as NumPy does."""
        dtype = next(operand.dtype for operand in operands if isinstance(operand, Value))
        values = [v if isinstance(v, Value) else self._number(v, dtype) for v in operands]
        rank = max(value.rank for value in values)
        return [self.with_rank(value, rank) if value.rank else value for value in values]

    def _number(self, number: Array | float, dtype: DType) -> Value:
        if not is_fixed(number):
            return self.constant(number, dtype)
        with np.errstate(all="ignore"):
            array = np.asarray(number).astype(dtype)
        if not is_float(dtype) and not np.array_equal(array, number):
            raise NetkilnError(f"{dtype} cannot hold {number}")
        return self.constant(array)

    abs = _emits(ops.Abs)
    atan = _emits(ops.Atan)
    cos = _emits(ops.Cos)
    erf = _emits(ops.Erf)
    exp = _emits(ops.Exp)
    floor = _emits(ops.Floor)
    log = _emits(ops.Log)
    log1p = _emits(ops.Log1p)
    round = _emits(ops.Round)
    sin = _emits(ops.Sin)
    sqrt = _emits(ops.Sqrt)
    tanh = _emits(ops.Tanh)
    scatter = _emits(ops.Scatter)
    segment_reduce = _emits(ops.SegmentReduce)
    layout_transform = _emits(ops.LayoutTransform)

    add = _broadcasts(ops.Add)
    sub = _broadcasts(ops.Sub)
    mul = _broadcasts(ops.Mul)
    pow = _broadcasts(ops.Pow)
    maximum = _broadcasts(ops.Maximum)
    minimum = _broadcasts(ops.Minimum)
    bitwise_and = _broadcasts(ops.And)
    bitwise_or = _broadcasts(ops.Or)
    bitwise_xor = _broadcasts(ops.Xor)
    equal = _broadcasts(lambda lhs, rhs: ops.Compare(lhs, rhs, "eq"))
    not_equal = _broadcasts(lambda lhs, rhs: ops.Compare(lhs, rhs, "ne"))
    less = _broadcasts(lambda lhs, rhs: ops.Compare(lhs, rhs, "lt"))
    less_equal = _broadcasts(lambda lhs, rhs: ops.Compare(lhs, rhs, "le"))
    greater = _broadcasts(lambda lhs, rhs: ops.Compare(rhs, lhs, "lt"))
    greater_equal = _broadcasts(lambda lhs, rhs: ops.Compare(rhs, lhs, "le"))

    def check(self, x: Value, condition: Value, message: str) -> Value:
        if not condition.is_symbolic:
            return self.emit(ops.Check(x, condition, message))
        for holds in self.known_sizes(condition):
            require(holds >= 1, message)
        return x

    def div(self, lhs: Operand, rhs: Operand) -> Value:
        return self.emit(ops.Div(*self._divisible(lhs, rhs)))

    def rem(self, lhs: Operand, rhs: Operand) -> Value:
        """The remainder with the dividend's sign."""
        lhs, rhs = self._divisible(lhs, rhs)
        return self.emit((ops.Fmod if is_float(lhs.dtype) else ops.Rem)(lhs, rhs))

    def _divisible(self, lhs: Operand, rhs: Operand) -> tuple[Value, Value]:
        """The ops are defined for any divisor, but no source runtime divides an integer by 0."""
        lhs, rhs = self.aligned(lhs, rhs)
        known = rhs.constant
        if is_float(rhs.dtype) or provably(lhs.size == 0) or (known is not None and known.all()):
            return lhs, rhs
        return lhs, self.check(rhs, self.not_equal(rhs, 0), "an integer is divided by zero")

    def neg(self, x: Value) -> Value:
        return x * -1 if is_float(x.dtype) else 0 - x  # a difference would lose the sign of 0

    def ceil(self, x: Value) -> Value:
        return -self.floor(-x)

    def logical_not(self, x: Value) -> Value:
        common_dtype(x, kinds=Kind.BOOLEAN)
        return self.bitwise_xor(x, True)

    def select(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
        return self.emit(ops.Select(*self.aligned(condition, *self.aligned(chosen, otherwise))))

    def clamp(self, x: Value, low: float = -math.inf, high: float = math.inf) -> Value:
        return self.emit(ops.Clamp(x, float(low), float(high)))

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return self.emit(ops.Cast(x, np.dtype(dtype)))

    def bitcast(self, x: Value, dtype: DTypeLike) -> Value:
        return self.emit(ops.Bitcast(x, np.dtype(dtype)))

    def full(self, shape: Shape, number: Any, dtype: DTypeLike) -> Value:
        return self.broadcast(self.constant(number, dtype), shape)

    def reshape(self, x: Value, shape: Iterable[int]) -> Value:
        """One size may be -1, for whatever remains."""
        sizes = [int(size) if is_fixed(size) else size for size in shape]
        if len(free := [at for at, size in enumerate(sizes) if provably(size == -1)]) == 1:
            whole, known = simplified(x.size), simplified(-math.prod(sizes))
            problem = f"cannot reshape {x} to {tuple(sizes)}"
            require(possibly(known > 0), problem)
            require(whole % known == 0, problem)
            sizes[free[0]] = whole // known
        return self.emit(ops.Reshape(x, tuple(sizes)))

    def with_rank(self, x: Value, rank: int) -> Value:
        """Adds leading axes of size 1."""
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """Shapes a vector so that it broadcasts along one axis of a tensor of `rank`."""
        return self.reshape(vector, (vector.size if at == axis % rank else 1 for at in range(rank)))

    def unsqueeze(self, x: Value, axis: int) -> Value:
        axis = normalize_axis(axis, x.rank + 1)
        return self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def transpose(self, x: Value, permutation: Iterable[int]) -> Value:
        return self.emit(ops.Transpose(x, tuple(normalize_axis(a, x.rank) for a in permutation)))

    def move_axis(self, x: Value, source: int, target: int) -> Value:
        order = list(range(x.rank))
        order.insert(normalize_axis(target, x.rank), order.pop(normalize_axis(source, x.rank)))
        return self.transpose(x, order)

    def broadcast(self, x: Value, shape: Iterable[int]) -> Value:
        shape = tuple(shape)
        return self.emit(ops.Broadcast(self.with_rank(x, len(shape)), shape))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        require(parts, "there is nothing to concatenate")
        axis = normalize_axis(axis, parts[0].rank)
        joined = self._joined(parts, axis)
        if len(measured_in(length := joined.shape[axis])) <= _MOST_MEASURED or not KNOWLEDGE.get():
            return joined
        renamed = Scope.current().measure(self, self.constant(length), most(length))
        return self.reshape(joined, with_size(joined.shape, axis, renamed))

    def _joined(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        half = len(parts) // 2
        lhs, rhs = self._joined(parts[:half], axis), self._joined(parts[half:], axis)
        return self.emit(ops.Concat(lhs, rhs, axis))

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        return self.concat([self.unsqueeze(part, axis) for part in parts], axis)

    def slice(self, x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
        axis = normalize_axis(axis, x.rank)
        require_all(
            [start >= 0, start <= stop, stop <= x.shape[axis]],
            f"{start}:{stop} is outside axis {axis} of {x}",
        )
        return self.take(x, axis, Span(start, -((start - stop) // step), step))

    def pad(self, x: Value, padding: Sequence[tuple[int, int]], fill: float = 0) -> Value:
        before, after = (tuple(amounts[side] for amounts in padding) for side in (0, 1))
        return self.emit(ops.Pad(x, before, after, float(fill)))

    def pad_axis(self, x: Value, axis: int, before: int, after: int, fill: float = 0) -> Value:
        axis = normalize_axis(axis, x.rank)
        return self.pad(x, [(before, after) if a == axis else (0, 0) for a in range(x.rank)], fill)

    def take(self, x: Value, axis: int, cells: Span) -> Value:
        """As `slice`, in either direction."""
        axis = normalize_axis(axis, x.rank)
        start, length, step = cells
        if step < 0 and possibly(length > 1):
            positions = self.iota(length) * step + start
            return self.gather(x, self.cast(positions, np.int32), axis)
        start = 0 if provably(length == 0) else maximum(start, 0) if step < 0 else start
        starts, steps = (with_size((n,) * x.rank, axis, m) for n, m in ((0, start), (1, abs(step))))
        return self.emit(ops.Slice(x, starts, with_size(x.shape, axis, length), steps))

    def gather(self, table: Value, indices: Value | Array, axis: int = 0) -> Value:
        if not isinstance(indices, Value):
            indices = self.constant(indices, np.int32)
        return self.emit(ops.Gather(table, indices, normalize_axis(axis, table.rank)))

    def reduce(
        self, kind: ops.Reduction, x: Value, axes: Iterable[int], *, keep: bool = True
    ) -> Value:
        reduced = tuple(sorted(normalize_axis(axis, x.rank) for axis in axes))
        result = self.emit(ops.Reduce(x, kind, reduced))
        if keep:
            return result
        return self.reshape(result, (n for axis, n in enumerate(x.shape) if axis not in reduced))

    def cells_inside(self, window: Window, image: Shape, dtype: DTypeLike) -> Value:
        """For each position of the window, how many of its cells are not padding."""
        if is_fixed(*image, *window.before, *window.after):
            return self.constant(window.cells_inside(image), dtype)
        ones, layout = self.full((1, *image, 1), 1, dtype), channels_last(window.rank)
        counts = self.emit(ops.Pool(ones, "sum", window=window, layout=layout))
        return self.reshape(counts, counts.shape[1:-1])

    def cumsum(self, x: Value, axis: int = 0) -> Value:
        return self.emit(ops.Cumsum(x, normalize_axis(axis, x.rank)))

    def softmax(self, x: Value, axis: int) -> Value:
        return self.emit(ops.Softmax(x, normalize_axis(axis, x.rank)))

    def matmul(self, lhs: Value, rhs: Value) -> Value:
        """Batch axes broadcast as in NumPy."""
        if rhs.rank > 2 and lhs.rank >= 2:
            lhs, rhs = self.aligned(lhs, rhs)
            if is_one(math.prod(rhs.shape[:-2])):
                return self.emit(ops.Matmul(lhs, self.reshape(rhs, rhs.shape[-2:])))
            batch = broadcast_shape(lhs.shape[:-2], rhs.shape[:-2])
            lhs, rhs = (self.broadcast(x, batch + x.shape[-2:]) for x in (lhs, rhs))
        return self.emit(ops.Matmul(lhs, rhs))

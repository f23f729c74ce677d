"""What every lowering is written with."""

from collections.abc import Sequence

from netkiln.dialect import Builder, Op, Value
from netkiln.dialect.bindings import builtin, flow, ir, tensor, util
from netkiln.dialect.types import element_type, static_sizes, tensor_type
from netkiln.pipelines.emit.register import Register, dynamic_sizes, index, signless
from netkiln.pipelines.patterns import Patterns
from netkiln.support import Array, TensorSpec, is_fixed

LOWERINGS: Patterns[Builder] = Patterns()


class Legalizer(Builder):
    """Lowers each op as it is emitted, so that one lowering can be written with other kiln ops.

    Constants stay as they are until the end, where lowerings can still read them.
    """

    def __init__(
        self, weights: dict[str, Array], lowerings: Patterns[Builder], *, reduces_in_body: bool
    ) -> None:
        super().__init__(weights)
        self._lowerings = lowerings
        self.reduces_in_body = reduces_in_body  # with `scf.for`, not with linalg's own loops

    def create(self, op: Op, specs: list[TensorSpec]) -> Sequence[Value]:
        if not op.operands:
            return super().create(op, specs)
        lowered = self._lowerings.replacement(self, op)
        assert lowered is not None, f"{op.mnemonic} has no lowering"
        return lowered


@LOWERINGS.on(Op)
def fold_first(b: Builder, op: Op) -> Sequence[Value] | None:
    """Lets the lowerings assume an op that is neither trivial nor empty."""
    return b.fold(op, op.infer_all())


def signless_type(spec: TensorSpec) -> ir.Type:
    """Without its symbols, too."""
    return ir.RankedTensorType.get(static_sizes(spec.shape), element_type(signless(spec.dtype)))


def empty(spec: TensorSpec) -> ir.Value:
    sizes = [size if is_fixed(size) else index(size).handle for size in spec.shape]
    return tensor.empty(sizes, element_type(signless(spec.dtype)))


def unwrap(value: Value) -> ir.Value:
    """A kiln value as linalg takes it. The casts of `wrap` and `unwrap` cancel in the end."""
    return cast_to(value.handle, signless_type(value.spec))


def wrap(b: Builder, handle: ir.Value, spec: TensorSpec) -> Value:
    return Value(cast_to(handle, tensor_type(spec)), b)


def wrap_sized(b: Builder, handle: ir.Value, spec: TensorSpec) -> Value:
    """As `wrap`, for a tensor whose sizes IREE cannot trace: that of a global or a branch."""
    sizes = dynamic_sizes(spec.shape)
    return wrap(b, flow.TensorTieShapeOp(handle, sizes).result if sizes else handle, spec)


def opaque(value: Value) -> ir.Value:
    """As `unwrap`, behind a barrier through which IREE merges nothing."""
    (hidden,) = util.OptimizationBarrierOp([signless_type(value.spec)], [unwrap(value)]).results
    return unwrap(wrap_sized(value.builder, hidden, value.spec))


def opaque_number(number: Register) -> Register:
    """IREE cannot fold it into a constant, and submits what precedes it apart from what follows."""
    (hidden,) = util.OptimizationBarrierOp([number.handle.type], [number.handle]).results
    return Register(hidden, number.dtype)


def in_memory(b: Builder, value: Value) -> Value:
    """Keeps IREE from fusing a value's producer into its consumer. The clone itself is elided.

    It is for consumers that do not read in order: windows, slices, transpositions and look-ups.
    Fused, they can put a whole tensor on the stack or fail to compile. It is also for sums and
    products: if a fused term folds to a constant, as `pow(x, 0)` does, IREE counts it only once.
    """
    if isinstance(value.handle, ir.BlockArgument) or value.constant is not None:
        return value
    # Beside the value, and so not in each step of a loop that reads it.
    here, owner = ir.InsertionPoint.current, value.handle.owner
    with here if owner.operation.block == here.block else ir.InsertionPoint.after(owner):
        clone = flow.TensorCloneOp(unwrap(value), dynamic_sizes(value.shape))
        return wrap(b, clone.result, value.spec)


def behind_views(value: ir.Value) -> ir.Value:
    """What a legalized tensor is a reshape or a slice of."""
    views = (
        flow.TensorReshapeOp,
        tensor.CollapseShapeOp,
        tensor.ExpandShapeOp,
        tensor.ExtractSliceOp,
    )
    while isinstance(value.owner, views):
        value = value.owner.operands[0]
    return value


def cast_to(handle: ir.Value, wanted: ir.Type) -> ir.Value:
    if handle.type == wanted:
        return handle
    if isinstance(handle.owner, builtin.UnrealizedConversionCastOp):
        return cast_to(handle.owner.operands[0], wanted)
    return builtin.unrealized_conversion_cast([wanted], [handle])

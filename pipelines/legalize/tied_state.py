"""Tied state moves from the entry point's signature into globals, and so do its symbols."""

from netkiln.artifact.vmfb import INVALID_INPUT
from netkiln.dialect import Builder, Value
from netkiln.dialect.bindings import cf, flow, func, ir, util
from netkiln.dialect.interface import signature_of, state_arguments, state_results
from netkiln.dialect.walking import terminator_of
from netkiln.pipelines.emit.control_flow import when
from netkiln.pipelines.emit.register import BOOL, Register, dynamic_sizes, index
from netkiln.pipelines.legalize.lowering import opaque, signless_type, wrap_sized
from netkiln.pipelines.legalize.module_globals import MutableGlobal, initializing
from netkiln.support import TensorSpec, is_fixed
from netkiln.support.sizes import symbol, symbols_in


def lower_tied_state(
    b: Builder, function: func.FuncOp, after_sizes: ir.OpView
) -> dict[str, ir.Value]:
    """Returns the symbols that only the state has. It is loaded before the op `after_sizes`.

    A failed check comes before any store but that of the first run's zeros.
    """
    signature, block = signature_of(function), function.entry_block
    if not signature.state:
        return {}
    with ir.InsertionPoint(function):
        runs = MutableGlobal("has_run", ir.IndexType.get())
        sizes = {
            name: MutableGlobal(f"size{n}", runs.type)
            for n, name in enumerate(signature.successors)
        }
        arguments = [Value(argument, b) for argument in state_arguments(function)]
        tensors = [
            MutableGlobal(f"tied{n}", signless_type(x.spec)) for n, x in enumerate(arguments)
        ]
        _initialize(tensors, arguments)
    fed = symbols_in(*(size for spec in signature.inputs.values() for size in spec.shape))
    with ir.InsertionPoint(after_sizes):
        is_first = Register(runs.load()).equals(0)
        for name in filter(sizes.__contains__, fed):
            agrees = is_first | index(symbol(name)).equals(Register(sizes[name].load()))
            cf.assert_(
                agrees.handle, INVALID_INPUT.format(f"{name!r} is not what it is in the state")
            )
        _clear_if(
            is_first, [(s, x.spec) for s, x in zip(tensors, arguments, strict=True)], function
        )
        for storage, x in zip(tensors, arguments, strict=True):
            x.handle.replace_all_uses_with(wrap_sized(b, storage.load(), x.spec).handle)
    terminator = terminator_of(block)
    with ir.InsertionPoint(terminator):
        for storage, result in zip(tensors, state_results(function), strict=True):
            storage.store(opaque(Value(result, b)))
        for name, size in signature.successors.items():
            sizes[name].store(index(size).handle)
        runs.store(index(1).handle)
        func.return_(list(terminator.operands)[: -len(tensors)])
    terminator.erase()
    for _ in tensors:
        block.erase_argument(len(block.arguments) - 1)
    with ir.InsertionPoint.at_block_begin(block):
        return {name: size.load() for name, size in sizes.items() if name not in fed}


def _initialize(tensors: list[MutableGlobal], arguments: list[Value]) -> None:
    with initializing():
        for storage, x in zip(tensors, arguments, strict=True):
            if is_fixed(x.size):
                storage.store(_zeros(x.spec, []))


def _clear_if(
    is_first: Register, states: list[tuple[MutableGlobal, TensorSpec]], caller: func.FuncOp
) -> None:
    """Gives the states of symbolic size their zeros.

    That takes a function of its own, since IREE would move a load above a branch that stores.
    """
    states = [(storage, spec) for storage, spec in states if not is_fixed(spec.size)]
    if not states:
        return
    operands = [is_first.handle, *dynamic_sizes(n for _, spec in states for n in spec.shape)]
    types = [operand.type for operand in operands]
    util.CallOp([], "clear_state", operands)
    with ir.InsertionPoint(caller):
        declared = ir.TypeAttr.get(ir.FunctionType.get(types, []))
        function = util.FuncOp("clear_state", declared, sym_visibility="private")
    function.attributes["inlining_policy"] = ir.Attribute.parse("#util.inline.never")
    with ir.InsertionPoint(block := function.regions[0].blocks.append(*types)):
        arguments = iter(block.arguments)
        with when(Register(next(arguments), BOOL)):
            for storage, spec in states:
                storage.store(
                    _zeros(spec, [next(arguments) for n in spec.shape if not is_fixed(n)])
                )
        util.ReturnOp([])


def _zeros(spec: TensorSpec, sizes: list[ir.Value]) -> ir.Value:
    """Behind a barrier, or else two states that are written in place would share their memory."""
    zero = Register.constant(0, spec.dtype).handle
    (zero,) = util.OptimizationBarrierOp([zero.type], [zero]).results
    return flow.tensor_splat(signless_type(spec), zero, sizes)

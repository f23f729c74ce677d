"""State lives in mutable globals, so the entry point's signature does not show it."""

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.bindings import func, ir, util
from netkiln.pipelines.legalize.lowering import opaque, signless_type, wrap
from netkiln.pipelines.legalize.seed import lower_seed
from netkiln.pipelines.legalize.weights import as_attribute


def lower_state(b: Builder, function: func.FuncOp) -> None:
    """Runs after `lower_checks`, so that a failed check comes before the stores."""
    lower_seed(b, function)
    *body, terminator = function.entry_block
    states = [operation for operation in body if operation.operation.name == ops.State.mnemonic]
    if not states:
        return
    symbols = {state.result: f"{function.name.value}.state{n}" for n, state in enumerate(states)}
    with ir.InsertionPoint(terminator):
        results = []
        for result in terminator.operands:
            if isinstance(update := Value(result, b).producer, ops.Update):
                # IREE merges globals that are given one value, or each other's, whatever they held.
                util.GlobalStoreOp(opaque(update.value), symbols[update.state.handle])
            else:
                results.append(result)
        func.return_(results)
    terminator.erase()
    for operation in body:
        if operation.operation.name == ops.Update.mnemonic:
            operation.erase()
    for operation in states:
        _load_from_global(b, operation, symbols[operation.result])


def _load_from_global(b: Builder, operation: ir.OpView, symbol: str) -> None:
    state = b.read(operation)
    assert isinstance(state, ops.State) and state.initial.constant is not None
    spec, initial = state.initial.spec, as_attribute(state.initial.constant)
    with ir.InsertionPoint(operation.operation.parent):
        util.GlobalOp(
            symbol,
            ir.TypeAttr.get(signless_type(spec)),
            sym_visibility="private",
            is_mutable=True,
            initial_value=initial,
        )
    with ir.InsertionPoint(operation):
        loaded = wrap(b, util.GlobalLoadOp(signless_type(spec), symbol).result, spec)
    operation.result.replace_all_uses_with(loaded.handle)
    operation.erase()

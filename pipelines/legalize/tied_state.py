"""Tied state moves from the entry point's signature into globals, and so do its symbols."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from netkiln.artifact.signature import RESET, Signature
from netkiln.dialect import Builder, Value
from netkiln.dialect.bindings import flow, func, ir, util
from netkiln.dialect.interface import signature_of, state_arguments, state_results
from netkiln.dialect.walking import terminator_of
from netkiln.pipelines.emit.control_flow import when
from netkiln.pipelines.emit.register import BOOL, I16, Register, dynamic_sizes, index
from netkiln.pipelines.legalize.checks import assert_valid
from netkiln.pipelines.legalize.lowering import opaque, opaque_number, signless_type, wrap_sized
from netkiln.pipelines.legalize.module_globals import MutableGlobal, initializing
from netkiln.support import TensorSpec, is_fixed
from netkiln.support.sizes import symbol

_CLEAR = "clear_state"


def lower_tied_state(b: Builder, function: func.FuncOp, body: ir.OpView) -> dict[str, ir.Value]:
    """Returns the symbols that only the state has. The state is loaded before the op `body`."""
    signature, block = signature_of(function), function.entry_block
    if not signature.state:
        return {}
    with ir.InsertionPoint(function):
        state = _Globals(signature, [Value(argument, b) for argument in state_arguments(function)])
    with ir.InsertionPoint(body):
        state.check_and_clear(function)
        for storage, x in state.tensors:
            x.handle.replace_all_uses_with(wrap_sized(b, storage.load(), x.spec).handle)
    terminator = terminator_of(block)
    with ir.InsertionPoint(terminator):  # after the checks, so that a failed run stores nothing
        state.store([Value(result, b) for result in state_results(function)])
        func.return_(list(terminator.operands)[: -len(signature.state)])
    terminator.erase()
    for _ in signature.state:
        block.erase_argument(len(block.arguments) - 1)
    with ir.InsertionPoint.at_block_begin(block):
        return {name: size.load() for name, size in state.sizes.items() if name not in state.fed}


def size_global(number: int) -> str:
    """The name of the one that holds the nth of `Signature.successors`."""
    return f"size{number}"


class _Globals:
    """Declares them, with the function that resets them."""

    def __init__(self, signature: Signature, arguments: list[Value]) -> None:
        self._successors, self.fed = signature.successors, signature.fed_symbols
        self._has_run = MutableGlobal("has_run", index_type := ir.IndexType.get())
        self.sizes = {
            name: MutableGlobal(size_global(n), index_type)
            for n, name in enumerate(self._successors)
        }
        self.tensors = [
            (MutableGlobal(f"tied{n}", signless_type(x.spec)), x) for n, x in enumerate(arguments)
        ]
        self._cleared = []
        with initializing():
            for (storage, x), tied in zip(self.tensors, signature.state, strict=True):
                if is_fixed(x.size) and x.spec != tied.type:
                    # A cache. Nothing reads beyond its length, so its pages can stay untouched.
                    storage.store(flow.tensor_alloca(signless_type(x.spec), []))
                else:
                    self._cleared.append((storage, x.spec))
        with _function(RESET, []):
            for number in self._has_run, *self.sizes.values():
                number.store(index(0).handle)

    def check_and_clear(self, caller: func.FuncOp) -> None:
        """A first run fills the state with zeros, and decides the symbols that it shares."""
        is_first = Register(self._has_run.load()).equals(0)
        for name in filter(self.sizes.__contains__, self.fed):
            agrees = is_first | index(symbol(name)).equals(Register(self.sizes[name].load()))
            assert_valid(agrees, f"the state disagrees on {name!r}")
        sizes = dynamic_sizes(size for _, spec in self._cleared for size in spec.shape)
        util.CallOp([], _CLEAR, operands := [is_first.handle, *sizes])
        # In a function of its own, since IREE would move a load above a branch that stores.
        types = [operand.type for operand in operands]
        with (
            ir.InsertionPoint(caller),
            _function(_CLEAR, types, is_private=True) as arguments,
            when(Register(next(arguments), BOOL)),
        ):
            for storage, spec in self._cleared:
                own = [next(arguments) for size in spec.shape if not is_fixed(size)]
                storage.store(_zeros(spec, own))

    def store(self, results: list[Value]) -> None:
        for (storage, _), result in zip(self.tensors, results, strict=True):
            storage.store(opaque(result))
        for name, size in self._successors.items():
            self.sizes[name].store(index(size).handle)
        self._has_run.store(index(1).handle)


@contextmanager
def _function(
    name: str, types: list[ir.Type], *, is_private: bool = False
) -> Iterator[Iterator[ir.Value]]:
    declared = ir.TypeAttr.get(ir.FunctionType.get(types, []))
    function = util.FuncOp(name, declared, sym_visibility="private" if is_private else "public")
    function.attributes["inlining_policy"] = ir.Attribute.parse("#util.inline.never")
    with ir.InsertionPoint(block := function.regions[0].blocks.append(*types)):
        yield iter(block.arguments)
        util.ReturnOp([])


def _zeros(spec: TensorSpec, sizes: list[ir.Value]) -> ir.Value:
    """Behind a barrier, or else two states that are written in place would share their memory."""
    stored = TensorSpec(spec.shape, I16) if spec.dtype == np.float16 else spec  # the host has none
    zero = opaque_number(Register.constant(0, stored.dtype)).handle
    zeros = flow.tensor_splat(signless_type(stored), zero, sizes)
    return (
        zeros if stored is spec else flow.tensor_bitcast(signless_type(spec), zeros, sizes, sizes)
    )

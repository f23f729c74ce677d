"""Sizes as indices in generated code.

Until a function is complete, a `kiln.symbol` op stands for each symbol that it reads.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple

from netkiln.dialect.bindings import arith, ir
from netkiln.dialect.walking import SYMBOL, nested
from netkiln.support import is_fixed
from netkiln.support.sizes import Atom, least, measured_in, terms_of

BINDING = "kiln.binding"  # gives a measured symbol its value, until the function is complete
_FUNCTIONS = "func.func", "stream.executable.export"


def entry_block() -> ir.Block:
    """Of the function that is being emitted."""
    block = ir.InsertionPoint.current.block
    while block.owner.operation.name not in _FUNCTIONS:
        block = block.owner.operation.block
    return block


class _Prologue(NamedTuple):
    end: ir.OpView
    atoms: dict[Atom, ir.Value]


_shared: ContextVar[_Prologue | None] = ContextVar("prologue", default=None)


@contextmanager
def sharing_sizes() -> Iterator[None]:
    """While one new function is emitted, computes each part of its sizes only once."""
    token = _shared.set(_Prologue(_constant(0).owner, {}))
    try:
        yield
    finally:
        _shared.reset(token)


def computed_size(size: int) -> ir.Value:
    """At the start of the function, and so outside any loop, unless the function measures it."""
    with nullcontext() if measured_in(size) and not _shared.get() else _start():
        return _polynomial(size)


def _start() -> ir.InsertionPoint:
    if prologue := _shared.get():
        return ir.InsertionPoint(prologue.end)
    return ir.InsertionPoint.at_block_begin(entry_block())


def bind_symbol(name: str, value: ir.Value) -> None:
    ir.Operation.create(BINDING, operands=[value], attributes={"name": ir.StringAttr.get(name)})


def resolve_measured_symbols(function: ir.OpView) -> None:
    placeholders: dict[str, list[ir.OpView]] = defaultdict(list)
    marks = [op for op in nested(function) if op.operation.name in (SYMBOL, BINDING)]
    for operation in (op for op in marks if op.operation.name == SYMBOL):
        placeholders[operation.attributes["name"].value].append(operation)
    for binding in [op for op in marks if op.operation.name == BINDING]:
        for placeholder in placeholders[binding.attributes["name"].value]:
            placeholder.result.replace_all_uses_with(binding.operands[0])
            placeholder.erase()
        binding.erase()


def resolve_symbols(block: ir.Block, values: Mapping[str, ir.Value]) -> None:
    placeholders = [operation for operation in block if operation.operation.name == SYMBOL]
    for placeholder in placeholders:
        placeholder.result.replace_all_uses_with(values[placeholder.attributes["name"].value])
        placeholder.erase()


def _constant(number: int) -> ir.Value:
    return arith.constant(ir.IndexType.get(), number)


def _polynomial(size: int) -> ir.Value:
    """Without negative factors, which mislead IREE about its divisors."""
    terms = sorted(terms_of(size).items())
    added = [_term(atoms, c) for atoms, c in terms if c >= 0]
    total = functools.reduce(arith.addi, added) if added else _constant(0)
    return functools.reduce(arith.subi, (_term(atoms, -c) for atoms, c in terms if c < 0), total)


def _term(atoms: Sequence[Atom], coefficient: int) -> ir.Value:
    has_factor = coefficient != 1 or not atoms
    return functools.reduce(
        arith.muli, [*map(_atom, atoms), *map(_constant, [coefficient] * has_factor)]
    )


def _atom(atom: Atom) -> ir.Value:
    known = prologue.atoms if (prologue := _shared.get()) else {}
    if atom not in known:
        known[atom] = _computed_atom(atom)
    return known[atom]


def _computed_atom(atom: Atom) -> ir.Value:
    if not atom.function:
        name = {"name": ir.StringAttr.get(atom.name)}
        return ir.Operation.create(
            SYMBOL, [ir.IndexType.get()], attributes=name, ip=_start()
        ).result
    lhs, rhs = map(_polynomial, atom.operands)
    if atom.function != "//":
        return (arith.minsi if atom.function == "min" else arith.maxsi)(lhs, rhs)
    if not is_fixed(atom.operands[1]):
        rhs = arith.maxsi(rhs, _constant(1))
    if least(atom.operands[0]) >= 0:
        return arith.divui(lhs, rhs)
    lowered = arith.subi(lhs, arith.subi(rhs, _constant(1)))  # since `divsi` rounds toward zero
    is_negative = arith.cmpi(arith.CmpIPredicate.slt, lhs, _constant(0))
    return arith.divsi(arith.select(is_negative, lowered, lhs), rhs)

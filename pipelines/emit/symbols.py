"""Sizes as indices in generated code.

Until a function is complete, a `kiln.symbol` op stands for each symbol that it reads.
"""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from netkiln.dialect.bindings import arith, ir
from netkiln.dialect.walking import SYMBOL
from netkiln.support import is_fixed
from netkiln.support.sizes import Atom, least, terms_of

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
    """At the start of the function, and so outside any loop."""
    prologue = _shared.get()
    start = (
        ir.InsertionPoint(prologue.end)
        if prologue
        else ir.InsertionPoint.at_block_begin(entry_block())
    )
    with start:
        return _polynomial(size)


def resolve_symbols(block: ir.Block, values: Mapping[str, ir.Value]) -> None:
    placeholders = [operation for operation in block if operation.operation.name == SYMBOL]
    for placeholder in placeholders:
        placeholder.result.replace_all_uses_with(values[placeholder.attributes["name"].value])
        placeholder.erase()


def _constant(number: int) -> ir.Value:
    return arith.constant(ir.IndexType.get(), number)


def _polynomial(size: int) -> ir.Value:
    terms = (
        functools.reduce(
            arith.muli, [*map(_atom, atoms), *map(_constant, [c] * (c != 1 or not atoms))]
        )
        for atoms, c in sorted(terms_of(size).items())
    )
    return functools.reduce(arith.addi, terms)


def _atom(atom: Atom) -> ir.Value:
    known = prologue.atoms if (prologue := _shared.get()) else {}
    if atom not in known:
        known[atom] = _computed_atom(atom)
    return known[atom]


def _computed_atom(atom: Atom) -> ir.Value:
    if not atom.function:
        name = {"name": ir.StringAttr.get(atom.name)}
        return ir.Operation.create(SYMBOL, [ir.IndexType.get()], attributes=name).result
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

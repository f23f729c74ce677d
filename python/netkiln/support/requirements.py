"""What a model needs of its symbols."""

import ast
import bisect
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Self

from netkiln.support.errors import NetkilnError
from netkiln.support.sizes import (
    HOW_TO_FIX,
    KNOWLEDGE,
    LARGEST_SYMBOL,
    RELATIONS,
    Atom,
    Condition,
    Relation,
    Size,
    atoms_in,
    evaluated,
    is_fixed,
    least,
    linear_atoms,
    maximum,
    minimum,
    name_of,
    substituted,
    symbol,
    symbols_in,
    terms_of,
)

_FUNCTIONS: dict[object, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    "min": minimum,
    "max": maximum,
}


@dataclass(frozen=True)
class Requirement:
    """A condition that each run checks. `reason` is the error that it would be with numbers."""

    lhs: Size
    relation: Relation
    rhs: Size
    reason: str

    def __str__(self) -> str:
        return f"{self.lhs} {self.relation} {self.rhs}"

    def implies(self, other: "Requirement") -> bool:
        are_bounds = {self.relation, other.relation} <= {"<=", ">="}
        return are_bounds and least(other.slack - self.slack) >= 0

    @property
    def slack(self) -> int:
        """What must be 0, or must not be, or must not be negative."""
        return self.rhs - self.lhs if self.relation == "<=" else self.lhs - self.rhs

    def check(self, values: Mapping[str, int]) -> None:
        if not RELATIONS[self.relation](evaluated(self.lhs, values), evaluated(self.rhs, values)):
            found = " and ".join(f"{n} is {values[n]}" for n in symbols_in(self.lhs, self.rhs))
            raise NetkilnError(f"the model needs {self}, but {found} ({self.reason})")


@dataclass
class Facts:
    """What the requirements so far let a comparison rely on."""

    not_negative: list[int] = field(default_factory=list)
    least: dict[str, int] = field(default_factory=dict)  # by symbol
    assumed: set[str] = field(default_factory=set)

    def copy(self) -> Self:
        return type(self)([*self.not_negative], {**self.least}, {*self.assumed})


class Requirements:
    """Collects them during an import. Later comparisons may rely on the earlier ones."""

    def __init__(self, place: Callable[[], str]) -> None:
        self.listed: list[Requirement] = []
        self.equalities: dict[Atom, int] = {}
        self.facts = Facts()
        self._place = place

    def recording(self) -> AbstractContextManager[None]:
        return _knowing(self)

    def simplified(self, size: int) -> int:
        if not any(map(self.equalities.__contains__, atoms_in(size))):
            return size
        with _knowing(None):
            return substituted(size, self.equalities.get)

    def implies_not_negative(self, size: int) -> bool:
        symbols, facts = {*symbols_in(size)}, self.facts
        related = (known for known in facts.not_negative if symbols >= {*symbols_in(known)})
        if any(least(size - known) >= 0 for known in related):
            return True
        raised = {name: symbol(name) + facts.least[name] for name in symbols & facts.least.keys()}
        with _knowing(None):
            return bool(raised) and least(evaluated(size, raised)) >= 0

    def add(self, condition: Condition, reason: str) -> None:
        given = Requirement(
            condition.lhs, condition.relation, condition.rhs, self._place() + reason
        )
        new = _plainer(given)
        if given.relation == "==":
            self._solve(self.simplified(given.slack), reason)
        self._learn_bound(new)
        if all(str(new) != str(earlier) for earlier in self.listed):
            self.listed = [*(old for old in self.listed if not new.implies(old)), new]

    def assume(self, needed: Requirement) -> bool:
        """Relies on it without listing it, or rewriting sizes by it. Says whether it is new."""
        if str(needed) in self.facts.assumed:
            return False
        self.facts.assumed.add(str(needed))
        if needed.relation == "==":
            self.facts.not_negative += needed.slack, -needed.slack
        self._learn_bound(_plainer(needed))
        return True

    def _learn_bound(self, new: Requirement) -> None:
        if new.relation in ("<=", ">="):
            self.facts.not_negative.append(self.simplified(new.slack))
        if new.relation == ">=" and (name := name_of(new.lhs)) and is_fixed(new.rhs):
            self.facts.least[name] = max(new.rhs, self.facts.least.get(name, 0))

    def _solve(self, zero: int, reason: str) -> None:
        """For its most involved atom, or else for a symbol that is a sum of the others."""
        match list(atoms_in(zero)):
            case [Atom(function="", name=name)]:
                terms = terms_of(zero)
                only = -terms.get((), 0) // max(c for atoms, c in terms.items() if atoms)
                raise NetkilnError(f"{reason}, unless {name!r} is {only}; {HOW_TO_FIX}")
        for atom, coefficient in linear_atoms(zero):
            value = atom.size - zero * coefficient
            is_solved = abs(coefficient) == 1 and atom not in atoms_in(value)
            if is_solved and (atom.function or least(value) >= 0):
                earlier = self.equalities.items()
                self.equalities = {a: substituted(x, {atom: value}.get) for a, x in earlier}
                self.equalities[atom] = value
                self.facts.not_negative = list(map(self.simplified, self.facts.not_negative))
                return
        self.facts.not_negative += zero, -zero


def _plainer(needed: Requirement) -> Requirement:
    """`samples >= 400` in place of `(samples + 240) // 320 - 1 >= 1`."""
    slack, symbols = needed.slack, symbols_in(needed.slack)
    if needed.relation == "!=" and least(slack) >= 0:
        return _plainer(Requirement(slack, ">=", 1, needed.reason))
    for atom, coefficient in linear_atoms(slack) if needed.relation == "==" else ():
        for chosen, other in itertools.permutations(atom.operands * (atom.function == "min"), 2):
            if str(slack) == str(coefficient * (atom.size - chosen)):
                return _plainer(Requirement(chosen, "<=", other, needed.reason))
    rises = _rises(slack)
    if needed.relation in ("==", "!=") or len(symbols) != 1 or not (rises or _rises(-slack)):
        return needed

    def is_past_edge(value: int) -> bool:
        return (evaluated(slack, {symbols[0]: value}) >= 0) == rises

    edge = bisect.bisect_left(range(LARGEST_SYMBOL + 1), True, key=is_past_edge)
    return Requirement(
        symbol(symbols[0]), ">=" if rises else "<=", edge - (not rises), needed.reason
    )


def _rises(size: int) -> bool:
    """Whether it certainly never falls as a symbol grows."""
    return all(
        coefficient > 0 and all(map(_atom_rises, atoms)) and len(atoms) == 1
        for atoms, coefficient in terms_of(size).items()
        if atoms
    )


def _atom_rises(atom: Atom) -> bool:
    return all(map(_rises, atom.operands)) and (atom.function != "//" or is_fixed(atom.operands[1]))


@contextmanager
def _knowing(requirements: Requirements | None) -> Iterator[None]:
    token = KNOWLEDGE.set(requirements)
    try:
        yield
    finally:
        KNOWLEDGE.reset(token)


def written(size: int) -> int | str:
    """As files hold it."""
    return size if is_fixed(size) else str(size)


@functools.lru_cache(1 << 12)
def parsed(size: int | str) -> int:
    """The inverse of `written`."""
    try:
        with _knowing(None):  # which the cache would outlive
            return (
                _from_syntax(ast.parse(size, mode="eval").body) if isinstance(size, str) else size
            )
    except (SyntaxError, KeyError, ZeroDivisionError, ValueError) as error:
        raise NetkilnError(f"{size!r} is not a size") from error


def _from_syntax(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -_from_syntax(operand)
        case ast.Name(name) | ast.Constant(str(name)):
            return symbol(name)
        case ast.BinOp(lhs, function, rhs):
            return _FUNCTIONS[type(function)](_from_syntax(lhs), _from_syntax(rhs))
        case ast.Call(ast.Name(name), [lhs, rhs]):
            return _FUNCTIONS[name](_from_syntax(lhs), _from_syntax(rhs))
    raise ValueError(node)

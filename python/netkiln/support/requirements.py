"""What a model needs of its symbols."""

import ast
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from netkiln.support.errors import NetkilnError
from netkiln.support.sizes import (
    HOW_TO_FIX,
    KNOWLEDGE,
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
    substituted,
    symbol,
    symbols_in,
    terms_of,
)

_HIGHEST_LEAST = 4096  # up to which a symbol's least value is searched for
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

    def check(self, values: Mapping[str, int]) -> None:
        if not RELATIONS[self.relation](evaluated(self.lhs, values), evaluated(self.rhs, values)):
            found = " and ".join(f"{n} is {values[n]}" for n in symbols_in(self.lhs, self.rhs))
            raise NetkilnError(f"the model needs {self}, but {found} ({self.reason})")


class Requirements:
    """Collects them during an import. Later comparisons may rely on the earlier ones."""

    def __init__(self, place: Callable[[], str]) -> None:
        self.listed: list[Requirement] = []
        self.equalities: dict[Atom, int] = {}
        self._not_negative: list[int] = []
        self._least: dict[str, int] = {}  # by symbol
        self._place = place

    def recording(self) -> AbstractContextManager[None]:
        return _knowing(self)

    def simplified(self, size: int) -> int:
        if not any(map(self.equalities.__contains__, atoms_in(size))):
            return size
        with _knowing(None):
            return substituted(size, self.equalities.get)

    def implies_not_negative(self, size: int) -> bool:
        symbols = {*symbols_in(size)}
        related = (known for known in self._not_negative if symbols >= {*symbols_in(known)})
        if any(least(size - known) >= 0 for known in related):
            return True
        raised = {name: symbol(name) + self._least[name] for name in symbols & self._least.keys()}
        with _knowing(None):
            return bool(raised) and least(evaluated(size, raised)) >= 0

    def _learn_not_negative(self, size: int) -> None:
        self._not_negative.append(size)
        match symbols_in(size):
            case [name]:
                tried = range(self._least.get(name, 0), _HIGHEST_LEAST)
                fitting = (n for n in tried if evaluated(size, {name: n}) >= 0)
                self._least[name] = next(fitting, _HIGHEST_LEAST)

    def add(self, condition: Condition, reason: str) -> None:
        lhs, relation, rhs = condition.lhs, condition.relation, condition.rhs
        excess = self.simplified(rhs - lhs if relation == "<=" else lhs - rhs)
        if relation == "==":
            self._solve(excess, reason)
        elif relation != "!=":
            self._learn_not_negative(excess)
        elif least(excess) >= 0:
            self._learn_not_negative(excess - 1)
        new = Requirement(lhs, relation, rhs, f"{self._place()}{reason}")
        if all(str(new) != str(earlier) for earlier in self.listed):
            self.listed.append(new)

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
                self._not_negative = list(map(self.simplified, self._not_negative))
                return
        self._not_negative += zero, -zero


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

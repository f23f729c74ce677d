"""Sizes that are known only when a model runs.

A size is an `int` or an `Expression`. The type checker takes both for an `int`, as it does
PyTorch's `SymInt`, so a shape rule or a kernel is written once. Where code needs the number itself,
an expression raises an error that names its symbols.
"""

from __future__ import annotations

import functools
import keyword
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Protocol, TypeAlias, cast

import numpy as np

from netkiln.support.errors import Deferred, NetkilnError, quoted

LARGEST_SYMBOL = 2**31 - 1
HOW_TO_FIX = "give a number in its place, in inputs= (--input)"
MEASURED = "#"  # begins the name of a symbol that an op defines, and no input
_MOST_CASE_SPLITS = 6
_TYPICAL_SYMBOL = 256

Relation: TypeAlias = Literal["==", "!=", "<=", ">="]
RELATIONS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
}


@dataclass(frozen=True, order=True)
class Atom:
    """What a polynomial cannot take apart: a symbol, or a function of two sizes."""

    text: str
    function: Literal["", "//", "min", "max"] = field(default="", compare=False)
    operands: tuple[int, ...] = field(default=(), compare=False)
    name: str = field(default="", compare=False)  # of a symbol

    @property
    def size(self) -> int:
        return Expression({(self,): 1})


Terms: TypeAlias = Mapping[tuple[Atom, ...], int]  # the coefficient of each product of atoms

if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object


def _arithmetic(function: Callable[[int, int], Any], *, reflected: bool = False) -> Any:
    def apply(own: Expression, other: object) -> Any:
        if isinstance(other, Expression | Integral):
            size = as_size(other)
            return function(size, own) if reflected else function(own, size)
        return (
            own.refuse() if isinstance(other, float | np.generic | np.ndarray) else NotImplemented
        )

    return apply


def _sum(lhs: int, rhs: int, sign: int = 1) -> int:
    terms = dict(terms_of(lhs))
    for atoms, coefficient in terms_of(rhs).items():
        terms[atoms] = terms.get(atoms, 0) + sign * coefficient
    return _polynomial(terms)


def _product(lhs: int, rhs: int) -> int:
    terms: Counter[tuple[Atom, ...]] = Counter()
    for ours, a in terms_of(lhs).items():
        for theirs, b in terms_of(rhs).items():
            terms[tuple(sorted(ours + theirs))] += a * b
    return _polynomial(terms)


def _quotient(dividend: int, divisor: int) -> int:
    """Rounds down. A divisor in symbols must not be negative, and counts as 1 where it is 0."""
    if isinstance(divisor, Expression):
        exact = exact_quotient(dividend, divisor)
        return _function("//", dividend, divisor) if exact is None else exact
    if divisor < 0:
        return -dividend // -divisor
    terms = terms_of(dividend)
    varying = {atoms: c for atoms, c in terms.items() if atoms and c % divisor}
    rest = _polynomial(varying) + terms.get((), 0) % divisor
    whole = _polynomial({a: c // divisor for a, c in terms_of(dividend - rest).items()})
    if not varying:
        return whole
    if max(varying.values()) < 0:
        return whole - (divisor - 1 - rest) // divisor
    if (common := math.gcd(divisor, *varying.values())) > 1:
        reduced = _polynomial({atoms: c // common for atoms, c in terms_of(rest).items()})
        return whole + reduced // (divisor // common)
    for inner, coefficient in linear_atoms(rest):
        if coefficient == 1 and inner.function == "//" and is_fixed(by := inner.operands[1]):
            return whole + (inner.operands[0] + (rest - inner.size) * by) // (by * divisor)
    return whole + _function("//", rest, divisor)


class Expression(_Integer):
    """A polynomial with integer coefficients that is no constant. Symbols are never negative."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    __add__ = __radd__ = _arithmetic(_sum)
    __mul__ = __rmul__ = _arithmetic(_product)
    __sub__ = _arithmetic(functools.partial(_sum, sign=-1))
    __rsub__ = _arithmetic(functools.partial(_sum, sign=-1), reflected=True)
    __floordiv__ = _arithmetic(_quotient)
    __rfloordiv__ = _arithmetic(_quotient, reflected=True)
    __mod__ = _arithmetic(lambda a, b: a - a // b * b)
    __rmod__ = _arithmetic(lambda a, b: a - a // b * b, reflected=True)
    __divmod__ = _arithmetic(lambda a, b: (a // b, a % b))
    __truediv__ = __rtruediv__ = __rpow__ = _arithmetic(lambda a, b: refuse(a, b))
    __pow__ = _arithmetic(lambda a, b: math.prod([a] * b) if b >= 0 else refuse(a))

    __le__ = _arithmetic(lambda a, b: compared(a, "<=", b))
    __ge__ = _arithmetic(lambda a, b: compared(a, ">=", b))
    __lt__ = _arithmetic(lambda a, b: compared(a, "<=", b - 1))
    __gt__ = _arithmetic(lambda a, b: compared(a, ">=", b + 1))

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return other == (self.name or self.text)
        return _arithmetic(lambda a, b: compared(a, "==", b))(self, other)

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else negation(equal)

    def __hash__(self) -> int:
        return hash(self.name or self.text)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> int:
        return _product(self, -1)

    def __abs__(self) -> int:
        return maximum(self, -self)

    def refuse(self, *_: object, **__: object) -> NoReturn:
        refuse(self)

    __index__ = __int__ = __float__ = __array__ = refuse

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **_: Any) -> Any:
        """NumPy's scalars come here in place of a reflected operator."""
        if ufunc.__name__ not in _UFUNCS or method != "__call__":
            refuse(self)
        plain = (x.item() if isinstance(x, np.ndarray) and not x.ndim else x for x in operands)
        sizes = [
            as_size(x) if isinstance(x, Expression | Integral) else refuse(self) for x in plain
        ]
        return _UFUNCS[ufunc.__name__](*sizes)

    @functools.cached_property
    def name(self) -> str:
        """If it is just a symbol."""
        lone = [atom.name for atom, c in linear_atoms(self) if c == 1 and len(self.terms) == 1]
        return "".join(lone)

    @functools.cached_property
    def text(self) -> str:
        """In Python's syntax. A name that is no identifier is quoted."""
        order = sorted(self.terms.items(), key=lambda term: (term[1] < 0, not term[0], term[0]))
        signed = (("- " if c < 0 else "+ ") + _term_text(atoms, abs(c)) for atoms, c in order)
        text = " ".join(signed)
        return text[2:] if text[0] == "+" else f"0 {text}"

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return repr(self.name or self.text)

    def __format__(self, specification: str) -> str:
        return format(self.text, specification.replace(",", ""))


Size: TypeAlias = int | Expression  # for a field whose annotation decides how it is stored


def _term_text(atoms: tuple[Atom, ...], coefficient: int) -> str:
    is_alone = len(atoms) == coefficient == 1
    factors = [f"({a.text})" if a.function == "//" and not is_alone else a.text for a in atoms]
    return " * ".join([str(coefficient)] * (coefficient != 1 or not atoms) + factors)


def symbol(name: str) -> int:
    is_plain = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
    return Atom(name if is_plain else repr(name), name=name).size


def _function(function: Literal["//", "min", "max"], *operands: int) -> int:
    if function != "//":
        return Atom(f"{function}({', '.join(sorted(map(str, operands)))})", function, operands).size
    parts = (str(x) if is_fixed(x) or name_of(x) else f"({x})" for x in operands)
    return Atom(" // ".join(parts), function, operands).size


def _polynomial(terms: Terms) -> int:
    kept = {atoms: coefficient for atoms, coefficient in terms.items() if coefficient}
    return Expression(kept) if any(kept) else kept.get((), 0)


def as_size(size: Any) -> int:
    return size if isinstance(size, Expression) else operator.index(size)


def is_fixed(*sizes: object) -> bool:
    return not any(isinstance(size, Expression) for size in sizes)


def name_of(size: int) -> str:
    """Of a size that is just a symbol."""
    return size.name if isinstance(size, Expression) else ""


def terms_of(size: int) -> Terms:
    return size.terms if isinstance(size, Expression) else {(): size}


def linear_atoms(size: int) -> list[tuple[Atom, int]]:
    """Those that are a term by themselves, with their coefficients. The outermost come first."""
    lone = ((atoms[0], c) for atoms, c in terms_of(size).items() if len(atoms) == 1)
    return sorted(lone, key=lambda term: (-len(term[0].text), term[0]))


def atoms_in(*sizes: int) -> Iterator[Atom]:
    """At any depth."""
    for atom in (atom for size in sizes for atoms in terms_of(size) for atom in atoms):
        yield atom
        yield from atoms_in(*atom.operands)


def symbols_in(*sizes: int) -> list[str]:
    return sorted({atom.name for atom in atoms_in(*sizes) if not atom.function})


def measured_in(*sizes: int) -> list[str]:
    return [name for name in symbols_in(*sizes) if name.startswith(MEASURED)]


def refuse(*sizes: int) -> NoReturn:
    if measured_in(*sizes):
        raise NetkilnError("it needs a fixed size, but has one that depends on a tensor's values")
    raise NetkilnError(f"it needs a fixed size for {quoted(symbols_in(*sizes))}; {HOW_TO_FIX}")


def minimum(*sizes: int) -> int:
    return functools.reduce(functools.partial(_extreme, "min"), sizes)


def maximum(*sizes: int) -> int:
    return functools.reduce(functools.partial(_extreme, "max"), sizes)


def _extreme(function: Literal["min", "max"], lhs: int, rhs: int) -> int:
    for less, more in (lhs, rhs), (rhs, lhs):
        if provably(less <= more):
            return less if function == "min" else more
    return _function(function, lhs, rhs)


def exact_quotient(dividend: int, divisor: int) -> int | None:
    """By the long division of polynomials. None if that leaves a remainder."""

    def leading(size: int) -> tuple[tuple[Atom, ...], int]:
        return max(terms_of(size).items(), key=lambda term: (len(term[0]), term[0][::-1]))

    (atoms, coefficient), quotient = leading(divisor), 0
    while isinstance(dividend, Expression) or dividend:
        own, own_coefficient = leading(dividend)
        if not coefficient or own_coefficient % coefficient or Counter(atoms) - Counter(own):
            return None
        left = tuple(sorted((Counter(own) - Counter(atoms)).elements()))
        term = _polynomial({left: own_coefficient // coefficient})
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def substituted(size: int, replacement: Callable[[Atom], int | None]) -> int:
    """An atom for which `replacement` gives None stays, with its operands substituted."""

    def value_of(atom: Atom) -> int:
        if (given := replacement(atom)) is not None or not atom.function:
            return atom.size if given is None else given
        lhs, rhs = (substituted(operand, replacement) for operand in atom.operands)
        if atom.function != "//":
            return _extreme(atom.function, lhs, rhs)
        return lhs // (max(rhs, 1) if is_fixed(rhs) else rhs)

    if not isinstance(size, Expression):
        return size
    return sum(c * math.prod(map(value_of, atoms)) for atoms, c in size.terms.items())


def evaluated(size: int, values: Mapping[str, int]) -> int:
    return substituted(size, lambda atom: None if atom.function else values.get(atom.name))


def typical(size: int) -> int:
    """What a cost model takes it for."""
    return (
        max(substituted(size, lambda atom: None if atom.function else _TYPICAL_SYMBOL), 1)
        if isinstance(size, Expression)
        else size
    )


def least(size: int) -> int:
    """A lower bound."""
    return _least(str(size), _Opaque(size), _MOST_CASE_SPLITS)


def most(size: int) -> int:
    return -least(-size)


@dataclass(frozen=True)
class _Opaque:
    """Keeps a cache from comparing expressions, which is what it is there to decide."""

    size: int = field(compare=False)


@functools.lru_cache(1 << 14)
def _least(_: str, held: _Opaque, splits: int) -> int:
    """Intervals alone would miss that `n - n // 2` is not negative, so functions are opened."""
    size = held.size
    bound = sum(min(_range_of(atoms, c)) for atoms, c in terms_of(size).items())
    uses = Counter(name for atoms in terms_of(size) for a in atoms for name in _names_in(a))
    entangled = (
        term for term in linear_atoms(size) if any(uses[n] > 1 for n in _names_in(term[0]))
    )
    opened = next((term for term in entangled if _can_be_opened(term[0])), None)
    if opened is None or not splits:
        return bound
    atom, coefficient = opened
    rest, (lhs, rhs) = size - coefficient * atom.size, atom.operands

    def case(total: int) -> int:
        return _least(str(total), _Opaque(total), splits - 1)

    if atom.function == "//":
        lowest = lhs - (rhs - 1) * (coefficient > 0)
        return max(bound, -(-case(rest * rhs + coefficient * lowest) // rhs))
    cases = [case(rest + coefficient * operand) for operand in atom.operands]
    return max(bound, min(cases) if (atom.function == "min") == (coefficient > 0) else max(cases))


@functools.lru_cache(1 << 12)
def _names_in(atom: Atom) -> tuple[str, ...]:
    return tuple(symbols_in(atom.size))


def _can_be_opened(atom: Atom) -> bool:
    return atom.function in ("min", "max") or (atom.function == "//" and is_fixed(atom.operands[1]))


def _range_of(atoms: Iterable[Atom], coefficient: int) -> list[int]:
    ends = [coefficient]
    for atom in atoms:
        products = [end * own for end in ends for own in _ends(atom)]
        ends = [min(products), max(products)]
    return ends


@functools.lru_cache(1 << 12)
def _ends(atom: Atom) -> tuple[int, int]:
    if not atom.function:
        return 0, LARGEST_SYMBOL
    (low, other_low), (high, other_high) = (map(f, atom.operands) for f in (least, most))
    if atom.function == "//":
        quotients = [n // max(d, 1) for n in (low, high) for d in (other_low, other_high)]
        return min(quotients), max(quotients)
    choose = min if atom.function == "min" else max
    return choose(low, other_low), choose(high, other_high)


class Knowledge(Protocol):
    """What the model that is being imported has required of its symbols so far."""

    def simplified(self, size: int) -> int: ...

    def implies_not_negative(self, size: int) -> bool: ...

    def add(self, condition: Condition, reason: str) -> None: ...


KNOWLEDGE: ContextVar[Knowledge | None] = ContextVar("knowledge", default=None)
_EQUALITY_IS_STRICT = ContextVar("equality_is_strict", default=False)


@dataclass(frozen=True, eq=False)
class Condition(Deferred):
    """A comparison that depends on symbols. `require` records it, for each run to check."""

    lhs: int
    relation: Relation
    rhs: int

    def __bool__(self) -> bool:
        if self.relation in ("<=", ">=") or _EQUALITY_IS_STRICT.get():
            refuse(self.lhs, self.rhs)
        return self.relation == "!="

    def __str__(self) -> str:
        return f"{self.lhs} {self.relation} {self.rhs}"

    def defer(self, message: str) -> None:
        """After the import nothing is recorded: a rewrite needs only what its original did."""
        if knowledge := KNOWLEDGE.get():
            knowledge.add(self, message)


@contextmanager
def strict_equality(is_strict: bool = True) -> Iterator[None]:
    """Makes an undecided `==` an error, so that a handler cannot act on a guess.

    Otherwise such sizes count as different, which at worst keeps a pattern from matching.
    """
    token = _EQUALITY_IS_STRICT.set(is_strict)
    try:
        yield
    finally:
        _EQUALITY_IS_STRICT.reset(token)


def simplified(size: int) -> int:
    knowledge = KNOWLEDGE.get()
    return knowledge.simplified(size) if knowledge else size


def compared(lhs: int, relation: Relation, rhs: int) -> bool:
    """A `Condition`, unless it is the same for all values of the symbols."""
    excess = simplified(rhs - lhs if relation == "<=" else lhs - rhs)
    if is_fixed(excess):
        return RELATIONS[">=" if relation == "<=" else relation](excess, 0)
    if relation in ("==", "!="):
        step = math.gcd(*(c for atoms, c in terms_of(excess).items() if atoms))
        misses = terms_of(excess).get((), 0) % step
        if misses or _is_not_negative(excess - 1) or _is_not_negative(-excess - 1):
            return relation == "!="
    elif (holds := _is_not_negative(excess)) or _is_not_negative(-excess - 1):
        return holds
    return cast(bool, Condition(lhs, relation, rhs))


def _is_not_negative(size: int) -> bool:
    knowledge = KNOWLEDGE.get()
    return least(size) >= 0 or (knowledge is not None and knowledge.implies_not_negative(size))


def provably(condition: object) -> bool:
    return not isinstance(condition, Condition) and bool(condition)


def possibly(condition: object) -> bool:
    return isinstance(condition, Condition) or bool(condition)


def negation(condition: object) -> bool:
    match condition:
        case Condition(lhs, "<=", rhs):
            return compared(lhs, ">=", rhs + 1)
        case Condition(lhs, ">=", rhs):
            return compared(lhs, "<=", rhs - 1)
        case Condition(lhs, relation, rhs):
            return cast(bool, Condition(lhs, "!=" if relation == "==" else "==", rhs))
    return not condition


def indicator(condition: object) -> int:
    """1 where it holds, and 0 elsewhere."""
    match condition:
        case Condition(lhs, ">=", rhs) | Condition(rhs, "<=", lhs):
            return minimum(maximum(lhs - rhs + 1, 0), 1)
        case Condition(lhs, relation, rhs):
            differs = minimum(abs(lhs - rhs), 1)
            return differs if relation == "!=" else 1 - differs
    return int(bool(condition))


def toward_zero(dividend: int, divisor: int) -> int:
    """The quotient, as C rounds it."""
    quotient = maximum(dividend, 0) // abs(divisor) - maximum(-dividend, 0) // abs(divisor)
    return quotient * (1 - 2 * indicator(divisor < 0))


_UFUNCS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}

"""From text to the syntax tree."""

import functools
import re
from contextvars import ContextVar
from typing import Any

import lark
from lark import Token

from netkiln.importers.nnef import syntax
from netkiln.importers.nnef.syntax import Expression, Invocation, Place, Target
from netkiln.support import NetkilnError, concerning, require
from netkiln.support.limits import MOST_NODES, check_limit

# Building the parser is slow, so one serves every file.
_FILE: ContextVar[str] = ContextVar("file")
_MOST_INTEGER_DIGITS = 20


def parse_document(text: str, file: str) -> syntax.Document:
    document: syntax.Document = _parse(text, file, "document")
    return document


def parse_quantization(text: str, file: str) -> dict[str, Invocation]:
    return dict(_parse(text, file, "quantization"))


def _parse(text: str, file: str, start: str) -> Any:
    _FILE.set(file)
    with concerning(file):
        check_limit(text.count(";"), MOST_NODES, "nodes")
    try:
        return _parser().parse(text, start)
    except lark.UnexpectedCharacters as error:
        place = Place(file, error.line, error.column)
        raise NetkilnError(f"{place}: unexpected character {error.char!r}") from None
    except lark.UnexpectedToken as error:
        found = (
            "the file ends early" if error.token.type == "$END" else f"found {error.token[:40]!r}"
        )
        expected = _describe(error.accepts or error.expected)
        raise NetkilnError(f"{_place(error.token)}: {found}; expected {expected}") from None


def _describe(terminals: set[str]) -> str:
    def spelling(name: str) -> str:
        if name == "$END":
            return "the end of the file"
        pattern = _parser().get_terminal(name).pattern
        return repr(pattern.value) if pattern.type == "str" else name.lower()

    spellings = sorted(map(spelling, terminals))
    if "'*'" in spellings:  # a whole expression came before, so its end is what is missing
        return " or ".join(
            s for s in spellings if s.strip("'") in (",", ";", ")", "]", "else", "yield")
        )
    return "an expression" if "'true'" in spellings else " or ".join(spellings)


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark.open(
        "grammar.lark",
        rel_to=__file__,
        parser="lalr",
        start=["document", "quantization"],
        transformer=_TreeBuilder(),
    )


def _place(token: Token) -> Place:
    return Place(_FILE.get(), token.line or 1, token.column or 1)


def _unquoted(text: str) -> str:
    return re.sub(r"\\([\\'\"])", r"\1", text[1:-1])


def _identifier(token: Token) -> str:
    """tract can write any name, as in `i"conv/1"`."""
    return _unquoted(token[1:]) if token.endswith('"') else str(token)


@lark.v_args(inline=True)
class _TreeBuilder(lark.Transformer[Token, Any]):
    """A method per rule of the grammar."""

    def _list(self, *items: Any) -> list[Any]:
        return list(items)

    parameters = body = target_list = iterators = quantization = _list

    def document(self, version: Token, *parts: Any) -> syntax.Document:
        require(float(version) // 1 == 1, f"{_place(version)}: netkiln reads NNEF 1, not {version}")
        extensions = [w for part in parts if isinstance(part, Token) for w in part[:-1].split()[1:]]
        fragments: dict[str, syntax.Fragment] = {}
        for fragment in (part for part in parts if isinstance(part, syntax.Fragment)):
            first = fragments.setdefault(fragment.name, fragment)
            require(first is fragment, f"{fragment.place}: {fragment.name!r} is declared twice")
        return syntax.Document(extensions, fragments, parts[-1])

    def graph(self, name: Token, *parts: Any) -> syntax.Graph:
        return syntax.Graph(_place(name), *parts)

    def names(self, *names: Token) -> list[str]:
        return list(map(_identifier, names))

    def fragment(
        self, name: Token, generic: str | None, parameters: Any, results: Any, body: Any = None
    ) -> syntax.Fragment:
        return syntax.Fragment(_place(name), _identifier(name), generic, parameters, results, body)

    def generic(self, token: Token) -> str | None:
        return str(token) if token.type == "NAME" else None

    def parameter(self, name: Token, type: str, default: Expression | None) -> syntax.Parameter:
        return syntax.Parameter(_identifier(name), type, default)

    def type(self, *parts: str) -> str:
        return "".join("".join(parts).split())

    def assignment(self, target: Target, value: Expression) -> syntax.Assignment:
        return syntax.Assignment(target, value)

    def quantized_tensor(self, name: Token, algorithm: Invocation) -> tuple[str, Invocation]:
        return _unquoted(name), algorithm

    def name(self, token: Token) -> syntax.Name:
        return syntax.Name(_place(token), _identifier(token))

    target_name = name

    def number(self, token: Token) -> Expression:
        is_integer = token.isdigit() and len(token) <= _MOST_INTEGER_DIGITS
        return syntax.Literal(int(token) if is_integer else float(token))

    def string(self, token: Token) -> Expression:
        return syntax.Literal(_unquoted(token))

    def true(self) -> Expression:
        return syntax.Literal(True)

    def false(self) -> Expression:
        return syntax.Literal(False)

    def array(self, *items: Expression) -> Expression:
        return syntax.Items(list(items))

    def unary(self, symbol: Token, operand: Expression) -> Expression:
        return syntax.Operator(_place(symbol), str(symbol), [operand])

    def binary(self, lhs: Expression, symbol: Token, rhs: Expression) -> Expression:
        return syntax.Operator(_place(symbol), str(symbol), [lhs, rhs])

    def conditional(self, *parts: Expression) -> Expression:
        return syntax.Conditional(*parts)

    def subscript(self, sequence: Expression, index: Expression) -> Expression:
        return syntax.Subscript(sequence, index)

    def subrange(self, sequence: Expression, *ends: Expression | None) -> Expression:
        return syntax.Subrange(sequence, *ends)

    def comprehension(self, iterators: Any, condition: Any, item: Expression) -> Expression:
        return syntax.Comprehension(dict(iterators), condition, item)

    def argument(self, name: Token | None, value: Expression) -> Any:
        return name and _identifier(name), value

    iterator = argument

    def invocation(self, name: Token, generic: Token | None, *arguments: Any) -> Invocation:
        place, positional = _place(name), []
        named: dict[str, Expression] = {}
        for key, value in arguments:
            require(key not in named, f"{place}: the argument {key!r} is given twice")
            require(key or not named, f"{place}: a positional argument follows a named one")
            if key:
                named[key] = value
            else:
                positional.append(value)
        kind = generic[1:-1].strip() if generic else None
        return Invocation(place, _identifier(name), kind, positional, named)

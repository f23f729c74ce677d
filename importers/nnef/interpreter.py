"""Evaluates expressions: attributes to Python values, and tensors to kiln IR."""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from netkiln.dialect import Value
from netkiln.importers.arguments import by_name
from netkiln.importers.nnef import syntax
from netkiln.importers.nnef.arguments import convert, known
from netkiln.importers.nnef.builder import Body, Datum, NnefBuilder, described, flattened, type_name
from netkiln.importers.nnef.operators import BUILTINS, OPERATIONS, apply_operator, item_of, items_of
from netkiln.importers.nnef.registry import HANDLERS
from netkiln.importers.nnef.syntax import Expression, Fragment, Invocation, Place
from netkiln.support import NetkilnError, require
from netkiln.support.errors import advising
from netkiln.support.limits import MOST_NESTING, MOST_NODES, check_limit, within_means

Scope: TypeAlias = MutableMapping[str, Datum]

_GENERIC = "?"  # in a fragment's scope, the name of its generic type
_PREDEFINED = {"inf": math.inf, "nan": math.nan, "NaN": math.nan}


class _PlacedError(NetkilnError):
    """Its message starts with the innermost place that is to blame."""


class Interpreter:
    def __init__(self, builder: NnefBuilder, fragments: Mapping[str, Fragment]) -> None:
        self.builder = builder
        self.tensor = ""  # the graph's tensor that is being computed, for messages
        self._fragments = {name: f for name, f in fragments.items() if f.body is not None}
        self._calls: list[str] = []
        self._expansions = 0
        self.symbols: Scope = {}  # the sizes in a tract graph's shapes, which every scope sees
        for name, fragment in self._fragments.items():
            declared = ([x.name for x in xs] for xs in (fragment.parameters, fragment.results))
            builder.bodies[name] = Body(
                next(declared), next(declared), partial(self._step, fragment)
            )

    @contextmanager
    def at(self, place: Place, action: str = "") -> Iterator[None]:
        try:
            with within_means():
                yield
        except _PlacedError:
            raise
        except NetkilnError as error:
            within = f" in fragment {self._calls[-1]!r}" if self._calls else ""
            subject = f"{action}{within} for {self.tensor!r}".lstrip()
            raise _PlacedError(f"{place}: {subject}: {error}") from error

    def evaluate(self, expression: Expression, scope: Scope) -> Datum:
        match expression:
            case syntax.Literal(value):
                return value
            case syntax.Name():
                return self._look_up(expression, scope)
            case syntax.Items(items):
                return [self.evaluate(item, scope) for item in items]
            case Invocation():
                return self.invoke(expression, scope)
            case syntax.Operator():
                return self._operate(expression, scope)
            case syntax.Conditional(chosen, condition, otherwise):
                holds = self.attribute(condition, bool, scope)
                return self.evaluate(chosen if holds else otherwise, scope)
            case syntax.Subscript(sequence, index):
                return item_of(self._sequence(sequence, scope), self.attribute(index, int, scope))
            case syntax.Subrange(sequence, start, stop):
                ends = (self.attribute(end, int, scope) if end else None for end in (start, stop))
                return items_of(self._sequence(sequence, scope), *ends)
        assert isinstance(expression, syntax.Comprehension)
        return list(self._iterate(expression, scope))

    def attribute(self, expression: Expression, annotation: Any, scope: Scope) -> Any:
        return convert(self.builder, self.evaluate(expression, scope), annotation)

    def arguments(self, call: Invocation, scope: Scope) -> tuple[list[Datum], dict[str, Datum]]:
        positional = [self.evaluate(argument, scope) for argument in call.positional]
        return positional, {name: self.evaluate(e, scope) for name, e in call.named.items()}

    def invoke(self, call: Invocation, scope: Scope, *leading: Datum) -> Datum:
        positional, named = self.arguments(call, scope)
        positional[:0] = leading
        with self.at(call.place, call.name):
            generic = call.generic
            if generic == _GENERIC:
                require(_GENERIC in scope, "the generic type is not known here")
                generic = str(scope[_GENERIC])
            if call.name in self._fragments:
                return self._expand(self._fragments[call.name], generic, positional, named)
            if call.name in BUILTINS:
                return BUILTINS[call.name](by_name({"x": True}, positional, named)["x"])
            require(call.name in HANDLERS, "it must be a statement of its own in the graph's body")
            return HANDLERS[call.name].call(self.builder, generic, positional, named)

    def assign(self, target: syntax.Target, value: Datum, scope: Scope) -> None:
        if isinstance(target, syntax.Name):
            is_new = target.name not in scope
            require(is_new or self.builder.is_tract, f"{target.name!r} is assigned twice")
            scope[target.name] = value
            return
        results = value if isinstance(value, list) else [value]
        require(len(results) == len(target), f"{len(target)} names take {len(results)} result(s)")
        for part, result in zip(target, results, strict=True):
            self.assign(part, result, scope)

    def _look_up(self, name: syntax.Name, scope: Scope) -> Datum:
        for visible in scope, self.symbols:
            if name.name in visible:
                return visible[name.name]
        with self.at(name.place):
            require(name.name in _PREDEFINED, f"{name.name!r} is not defined before this point")
            return _PREDEFINED[name.name]

    def _sequence(self, expression: Expression, scope: Scope) -> Datum:
        """tract subscripts constant tensors, such as shapes."""
        datum = self.evaluate(expression, scope)
        return known(self.builder, datum) if isinstance(datum, Value) else datum

    def _operate(self, operator: syntax.Operator, scope: Scope) -> Datum:
        operands = [self.evaluate(operand, scope) for operand in operator.operands]
        operation = OPERATIONS.get((operator.symbol, len(operands)))
        if operation and any(isinstance(operand, Value) for operand in operands):
            with self.at(operator.place, operation):
                return HANDLERS[operation].call(self.builder, None, operands, {})
        with self.at(operator.place, f"operator {operator.symbol}"):
            return apply_operator(operator.symbol, *operands)

    def _iterate(self, loop: syntax.Comprehension, scope: Scope) -> Iterator[Datum]:
        arrays = []
        for expression in loop.iterators.values():
            if not isinstance(array := self.evaluate(expression, scope), list):
                raise NetkilnError(f"cannot iterate over {described(array)}")
            arrays.append(array)
        require(len(set(map(len, arrays))) == 1, "the iterated arrays differ in length")
        self._count_expansions(len(arrays[0]))
        for items in zip(*arrays, strict=True):
            inner = ChainMap(dict(zip(loop.iterators, items, strict=True)), scope)
            if loop.condition is None or self.attribute(loop.condition, bool, inner):
                yield self.evaluate(loop.item, inner)

    def _expand(
        self,
        fragment: Fragment,
        generic: str | None,
        positional: Sequence[Datum],
        named: Mapping[str, Datum],
    ) -> Datum:
        self._count_expansions(1)
        with advising("Does the recursion end?"):
            check_limit(len(self._calls) + 1, MOST_NESTING, "levels of fragments")
        scope = self._parameters(fragment, positional, named)
        if generic := generic or _deduced_generic(fragment, scope) or fragment.default_generic:
            scope[_GENERIC] = generic
        self._calls.append(fragment.name)
        try:
            for assignment in fragment.body or ():
                with self.at(assignment.place):
                    self.assign(assignment.target, self.evaluate(assignment.value, scope), scope)
        finally:
            self._calls.pop()
        results = []
        for result in fragment.results:
            require(result.name in scope, f"it never assigns its result {result.name!r}")
            results.append(self._as_declared(scope[result.name], result))
        return results[0] if len(results) == 1 else results

    def _step(self, fragment: Fragment, given: Mapping[str, Value]) -> dict[str, Value]:
        returned = self._expand(fragment, None, (), given)
        results = returned if isinstance(returned, list) else [returned]
        require(len(results) == len(fragment.results), "a body's results must be tensors")
        return {
            x.name: self.builder.tensor(y) for x, y in zip(fragment.results, results, strict=True)
        }

    def _parameters(
        self, fragment: Fragment, positional: Sequence[Datum], named: Mapping[str, Datum]
    ) -> Scope:
        scope = by_name({p.name: p.default is None for p in fragment.parameters}, positional, named)
        for parameter in fragment.parameters:
            if parameter.default and parameter.name not in scope:
                scope[parameter.name] = self.evaluate(parameter.default, {})
            scope[parameter.name] = self._as_declared(scope[parameter.name], parameter)
        return scope

    def _as_declared(self, datum: Datum, parameter: syntax.Parameter) -> Datum:
        return self.builder.tensor(datum) if parameter.type.endswith(">") else datum

    def _count_expansions(self, count: int) -> None:
        self._expansions += count
        check_limit(self._expansions, MOST_NODES, "expansions of fragments and comprehensions")


def _deduced_generic(fragment: Fragment, scope: Scope) -> str | None:
    for parameter in fragment.parameters:
        for item in flattened(scope[parameter.name]) if _GENERIC in parameter.type else ():
            if isinstance(item, Value):
                return type_name(item.dtype)
            return {bool: "logical", int: "integer", float: "scalar"}.get(type(item), "string")
    return None

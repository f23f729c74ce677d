"""Typed rewrite patterns, run by MLIR's own drivers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

from netkiln.dialect import Builder, Op, Program, Value
from netkiln.dialect.bindings import ir, rewrite
from netkiln.dialect.locations import source_node
from netkiln.dialect.op import OPS
from netkiln.dialect.types import spec_of
from netkiln.dialect.walking import is_dead
from netkiln.support import concerning, is_fixed

B = TypeVar("B", bound=Builder, contravariant=True)
Replacement: TypeAlias = Value | Sequence[Value] | None
F = TypeVar("F", bound=Callable[..., Replacement])

# Returns the op's replacement, or None before it has built anything.
Pattern: TypeAlias = Callable[[B, Any], Replacement]

_MOST_SWEEPS = 64


class Patterns(Generic[B]):
    """A set of patterns, each rooted at op classes and their subclasses."""

    def __init__(self, *included: "Patterns[B]") -> None:
        self._rooted: list[tuple[tuple[type[Op], ...], Pattern[B]]] = [
            entry for patterns in included for entry in patterns._rooted
        ]

    def on(self, *roots: type[Op]) -> Callable[[F], F]:
        def register(pattern: F) -> F:
            self._rooted.append((roots, pattern))
            return pattern

        return register

    def replacement(self, builder: B, op: Op) -> Sequence[Value] | None:
        """Tries the patterns in the order of their definition."""
        for roots, pattern in self._rooted:
            if isinstance(op, roots) and (replacement := pattern(builder, op)) is not None:
                return [replacement] if isinstance(replacement, Value) else replacement
        return None

    def apply_once(self, program: Program, builder: B | None = None) -> None:
        """Visits each op once, in order, and a region's ops before the op that holds them."""
        with program.editing() as plain:
            patterns = self._freeze(builder or plain)
            rewrite.walk_and_apply_patterns(program.module.operation, patterns)
        program.erase_dead_code()

    def apply_greedily(self, program: Program) -> None:
        """Rewrites until nothing matches."""
        config = rewrite.GreedyRewriteConfig()
        config.use_top_down_traversal = True
        config.max_iterations = _MOST_SWEEPS
        with program.editing() as builder:
            rewrite.apply_patterns_and_fold_greedily(program.module, self._freeze(builder), config)
        program.erase_dead_code()

    def _freeze(self, builder: Any) -> rewrite.FrozenRewritePatternSet:
        patterns = rewrite.RewritePatternSet()
        for mnemonic, op in OPS.items():
            is_root = any(issubclass(op, roots) for roots, _ in self._rooted)
            patterns.add(mnemonic, partial(self._fails_on, builder) if is_root else _stays)
        return patterns.freeze()

    def _fails_on(
        self, builder: B, operation: ir.OpView, rewriter: rewrite.PatternRewriter
    ) -> bool:
        if not _stays(operation, rewriter):
            return False
        op = builder.read(operation)
        assert op is not None
        with rewriter.ip, operation.location, concerning(source_node(operation)):
            replacement = self.replacement(builder, op)
        if replacement is None:
            return True
        with rewriter.ip, operation.location:
            handles = list(map(_typed_alike, replacement, operation.results))
        assert [x.type for x in handles] == operation.results.types, f"{op} became {replacement}"
        rewriter.replace_op(operation, handles)
        return False


def _typed_alike(new: Value, old: ir.Value) -> ir.Value:
    """Sizes that are required to be equal may still be written differently."""
    if new.handle.type == old.type or (old.type.has_static_shape and is_fixed(new.size)):
        return new.handle
    return new.builder.reshape(new, spec_of(old.type).shape).handle


def _stays(operation: ir.OpView, rewriter: rewrite.PatternRewriter) -> bool:
    """Erasing dead ops at once keeps use counts true for the patterns that depend on them."""
    if is_dead(operation):
        rewriter.erase_op(operation)
        return False
    return True

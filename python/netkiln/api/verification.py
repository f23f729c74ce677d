"""Compares compiled code with a reference, and traces a difference to its source node."""

import bisect
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netkiln.artifact.signature import ENTRY_POINT, choose_entry_point
from netkiln.dialect import Program, evaluate
from netkiln.dialect.bindings import ir
from netkiln.dialect.interface import signature_of
from netkiln.dialect.locations import source_node
from netkiln.dialect.walking import reads
from netkiln.pipelines import Options, Precision, compile_program
from netkiln.pipelines.passes import form_integer_ops, sink_dequantize
from netkiln.runtime.session import Session
from netkiln.support import Array, NetkilnError, TensorSpec, is_float, require
from netkiln.support.dtypes import BFLOAT16, float_info
from netkiln.support.errors import printable

_TOLERANCES: dict[Precision, float] = {"f32": 1e-4, "f16": 1e-2, "bf16": 5e-2}


@dataclass(frozen=True)
class Comparison:
    agrees: bool
    summary: str
    error: float = math.inf  # the largest, if they agree
    share: float = math.inf  # the largest finite error, over the largest expected value


def compare(actual: Array, expected: Array, tolerance: float) -> Comparison:
    """Floats may differ by `tolerance` times the largest expected one. The rest must be equal."""
    if actual.shape != expected.shape:
        return Comparison(False, f"is {TensorSpec.of(actual)}, not of shape {expected.shape}")
    largest = float(np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0))
    if is_float(actual.dtype):
        bound = largest * max(tolerance, 4 * float(float_info(actual.dtype).eps))
        close = np.isclose(actual.astype(np.float64), expected, 0, bound, equal_nan=True)
    else:
        close = actual == expected
    with np.errstate(invalid="ignore"):
        errors = np.abs(actual.astype(np.float64) - expected)
    error = float(errors[np.isfinite(errors)].max(initial=0))
    share = error / largest if largest else math.inf if error else 0
    if close.all():
        return Comparison(True, f"agrees to {error:.2g}", error, share)
    worst = np.unravel_index(np.where(close, -1, errors).argmax(), actual.shape)
    return Comparison(
        False,
        f"differs in {np.count_nonzero(~close)} of {actual.size} values; "
        f"at {list(map(int, worst))} it is {actual[worst]!s}, not {expected[worst]!s}",
        share=share,
    )


def default_tolerance(program: Program, precision: Precision) -> float:
    """In a model that computes in bfloat16, one rounding that falls the other way spreads."""
    return _TOLERANCES["bf16" if BFLOAT16 in program.operand_dtypes else precision]


def with_integer_products(program: Program) -> Program:
    """A copy. Evaluated in float, quantized products would round some ties the other way."""
    copy = program.clone()
    sink_dequantize(copy)
    form_integer_ops(copy)
    return copy


@dataclass(frozen=True)
class Verifier:
    """Ops go by their positions in the entry point."""

    program: Program
    options: Options
    feeds: Mapping[str, Array]
    tolerance: float

    def run_compiled(self, program: Program) -> dict[str, Array]:
        with Session(compile_program(program, self.options)) as session:
            return session.run(self.feeds)

    def largest_errors(self, expected: Sequence[Array] | None) -> dict[str, float]:
        """Against the original's outputs, in order, or else the evaluator's."""
        actual = self.run_compiled(self.program)
        wanted = expected or list(evaluate(self.program, self.feeds).values())
        require(len(wanted) == len(actual), f"it gave {len(wanted)} outputs, not {len(actual)}")
        pairs = zip(actual.items(), wanted, strict=True)
        results = {name: compare(x, y, self.tolerance) for (name, x), y in pairs}
        if wrong := [f"output {name!r} {x.summary}" for name, x in results.items() if not x.agrees]:
            # Only the first entry point can be cut.
            is_first = choose_entry_point(self.program.entry_points, self.feeds) == ENTRY_POINT
            if is_first and (culprit := self.first_miscompiled()):
                wrong.append(f"the first difference: {printable(culprit)}")
            elif is_first and expected:
                wrong.append("the compiled code agrees with netkiln's evaluator at every node")
            raise NetkilnError("\n  ".join(wrong))
        return {name: result.error for name, result in results.items()}

    def first_miscompiled(self) -> str | None:
        """The first node whose compiled result is not the evaluator's, and how they differ."""
        if not self._node_ends:
            return None
        if found := self._first_difference(at for at, _ in self._shared_results):
            return f"{source_node(self._ops[found[0]])} {found[1]}"
        # Returning every node's result prevents fusion, which may be what is wrong.
        differences: dict[int, tuple[int, str] | None] = {}

        def differs_by(end: int) -> bool:
            live = (at for at, last_reader in self._shared_results if at <= end < last_reader)
            differences[end] = self._first_difference(live)
            return differences[end] is not None

        first = bisect.bisect_left(self._node_ends, True, key=differs_by)
        if first == len(self._node_ends) or not (found := differences[self._node_ends[first]]):
            return None
        node = source_node(self._ops[self._node_ends[first]])
        return f"{node}, when fused with what precedes it, {found[1]}"

    def first_source(self, outputs: Iterable[str]) -> str:
        """The first of the nodes that compute these outputs."""
        names = signature_of(self.program.main).outputs
        returned = dict(zip(names, self._ops[-1].operands, strict=False))
        wanted = {returned[name] for name in outputs}
        sources = (source_node(op) for op in self._ops[:-1] if wanted & {*op.results})
        return next(sources, "an input")

    def _first_difference(self, positions: Iterable[int]) -> tuple[int, str] | None:
        if not (positions := list(positions)):
            return None
        cut = self.program.cut_at(positions)
        actual, expected = self.run_compiled(cut), evaluate(cut, self.feeds)
        for name, array in expected.items():
            if not (result := compare(actual[name], array, self.tolerance)).agrees:
                return int(name.partition(".")[0]), result.summary
        return None

    @cached_property
    def _ops(self) -> list[ir.OpView]:
        return list(self.program.main.entry_block)

    @cached_property
    def _shared_results(self) -> list[tuple[int, int]]:
        """The computing ops that are read outside their own node, each with its last reader."""
        places = {x: at for at, op in enumerate(self._ops) if reads(op) for x in op.results}
        last_readers = {
            places[operand]: at
            for at, reader in enumerate(self._ops)
            for operand in reads(reader)
            if operand in places and operand.owner.location != reader.location
        }
        updates = (at for at in last_readers if self._ops[at].name == "kiln.update")
        return sorted((at, last_readers[at]) for at in last_readers.keys() - set(updates))

    @cached_property
    def _node_ends(self) -> list[int]:
        positions = (at for at, _ in self._shared_results)
        runs = itertools.groupby(positions, lambda at: self._ops[at].location)
        return [max(run) for _, run in runs]

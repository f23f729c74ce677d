"""Applies a user's bounds, and turns inputs and outputs into state."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

from netkiln.artifact.signature import Signature, TiedState
from netkiln.dialect import ops
from netkiln.dialect.attributes import with_sizes
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.interface import (
    INPUTS,
    OUTPUTS,
    REQUIREMENTS,
    STATE,
    move_arguments_last,
    signature_of,
    update_function_type,
    write_attribute,
)
from netkiln.dialect.ops.checks import common_size
from netkiln.dialect.program import Program
from netkiln.dialect.substitution import substitute_with_arguments
from netkiln.dialect.walking import terminator_of
from netkiln.support import TensorSpec, concerning, quoted, require
from netkiln.support.sizes import (
    HOW_TO_FIX,
    LARGEST_SYMBOL,
    evaluated,
    measured_in,
    most,
    name_of,
    symbol,
    symbols_in,
)


def bound_symbols(program: Program, bounds: Mapping[str, int]) -> None:
    known = signature_of(program.main).symbols
    with program.requiring():
        for name, bound in bounds.items():
            require(name in known, f"sizes= names {name!r}, but the symbols are {quoted(known)}")
            require(symbol(name) <= bound, "that is its bound in sizes=")


def tie_state(program: Program, sources: Mapping[str, str]) -> None:
    """`sources` has, for each input that becomes state, the output that it takes next."""
    signature = signature_of(program.main)
    has_stars = any("*" in source for source in sources.values())
    advice = ". If you give outputs=, add those that a * stands for" * has_stars
    sources = dict(_spelled_out(sources, signature.inputs))
    has_own = any(op.name == ops.State.mnemonic for op in program.main.entry_block)
    require(not has_own, "the model keeps state by itself, and state= cannot add to that")
    for name, source in sources.items():
        for role, tensor, known in (
            ("input", name, signature.inputs),
            ("output", source, signature.outputs),
        ):
            require(
                tensor in known,
                f"state= names the {role} {tensor!r}; there are only {quoted(known)}{advice}",
            )
        is_measured = measured_in(*signature.outputs[source].shape)
        require(not is_measured, f"the size of {source!r} depends on values, so it cannot be state")
    fed = {name: spec for name, spec in signature.inputs.items() if name not in sources}
    _merge_symbols(program, replace(signature, inputs=fed))
    signature = signature_of(program.main)
    successors = _Successors(replace(signature, inputs=fed))
    with program.requiring():
        states = [
            successors.tie(name, signature.inputs[name], signature.outputs[source])
            for name, source in sources.items()
        ]
        outputs = [name for name in signature.outputs if name not in sources.values()]
        _move_last(
            program.main,
            [*map([*signature.inputs].index, sources)],
            [*map([*signature.outputs].index, sources.values())],
        )
        for key, items in (INPUTS, fed), (OUTPUTS, outputs), (STATE, states):
            write_attribute(program.main, key, items)


def _merge_symbols(program: Program, signature: Signature) -> None:
    """A state's symbol that must equal another gives way to it, as an unnamed batch does."""
    fed, names = signature.fed_symbols, dict[str, int]()
    for needed in signature.requirements:
        sides = (name_of(evaluated(size, names)) for size in (needed.lhs, needed.rhs))
        own, other = sorted(sides, key=fed.__contains__)
        if needed.relation == "==" and own and other and own not in fed:
            names = {name: evaluated(size, {own: symbol(other)}) for name, size in names.items()}
            names[own] = symbol(other)
    change = partial(evaluated, values=names)
    with program.editing() as b:
        substitute_with_arguments(b, program.main, change)
        changed = with_sizes(signature.requirements, change)
        write_attribute(
            program.main, REQUIREMENTS, (r for r in changed if str(r.lhs) != str(r.rhs))
        )


def _spelled_out(sources: Mapping[str, str], inputs: Collection[str]) -> Iterator[tuple[str, str]]:
    """A `*` stands for the same text in both names."""
    for name, source in sources.items():
        start, star, end = name.partition("*")
        pattern = re.compile(f"{re.escape(start)}(.*){re.escape(end)}", re.DOTALL)
        matches = (
            filter(None, map(pattern.fullmatch, inputs)) if star and name not in inputs else ()
        )
        yield from [(m[0], source.replace("*", m[1], 1)) for m in matches] or [(name, source)]


class _Successors:
    """What each symbol of the states will be after a run."""

    def __init__(self, signature: Signature) -> None:
        self._fed, self._bounds = signature.fed_symbols, signature.bounds
        self._sizes: dict[str, int] = {}

    def tie(self, name: str, before: TensorSpec, after: TensorSpec) -> TiedState:
        problem = f"the state {name!r} is {before}, and cannot become {after}"
        require(before.dtype == after.dtype and len(before.shape) == len(after.shape), problem)
        for old, new in zip(before.shape, after.shape, strict=True):
            if (own := name_of(old)) and own not in self._fed:
                with concerning(f"the state {name!r}"):
                    self._grow(own, new, problem)
            else:
                require(old == new, problem)
        return TiedState(name, before, tuple(self._sizes.get(name_of(n), n) for n in before.shape))

    def _grow(self, name: str, size: int, problem: str) -> None:
        if name in self._sizes:
            common_size(self._sizes[name], size, problem)
            return
        self._sizes[name] = size
        require(name_of(size) != name, f"no input has {name!r}, so it would stay 0; {HOW_TO_FIX}")
        if name in self._bounds:
            full = "the state is full; call reset(), or raise the bound in sizes="
            require(size <= self._bounds[name], full)
        elif name in symbols_in(size):
            remedy = f"bound it, as in sizes={{{name!r}: 2048}} (--size {name}=2048)"
            require(most(size) < LARGEST_SYMBOL, f"it grows along {name!r}; {remedy}")


def _move_last(function: func.FuncOp, arguments: list[int], results: list[int]) -> None:
    move_arguments_last(block := function.entry_block, arguments)
    values = list((terminator := terminator_of(block)).operands)
    others = (value for at, value in enumerate(values) if at not in results)
    with ir.InsertionPoint(terminator):
        func.return_([*others, *(values[at] for at in results)])
    terminator.erase()
    update_function_type(function)

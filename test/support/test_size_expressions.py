"""Expressions in symbols, against Python's integers."""

import operator

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

from netkiln import NetkilnError, TensorSpec
from netkiln.dialect import Span
from netkiln.support import maximum, minimum, provably, require, sizes
from netkiln.support.requirements import Requirements, parsed, written
from netkiln.support.sizes import evaluated, indicator, strict_equality, symbol
from netkiln.support.specs import parse_spec
from support import SEED

NAMES = "n", "m", "past + 1"
N, M = symbol("n"), symbol("m")
FUNCTIONS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "min": minimum,
    "max": maximum,
    "//": lambda a, b: a // maximum(b, 1),
    "%": lambda a, b: a % maximum(b, 1),
    "<": lambda a, b: indicator(a < b),
    "==": lambda a, b: indicator(a == b),
}
formulas = st.recursive(
    st.sampled_from(NAMES) | st.integers(-9, 16),
    lambda parts: st.tuples(st.sampled_from(list(FUNCTIONS)), parts, parts),
    max_leaves=7,
)
bindings = st.fixed_dictionaries(dict.fromkeys(NAMES, st.integers(0, 40)))
seeded = hypothesis.settings(max_examples=300, deadline=None, database=None)


def computed(formula, value_of):
    if isinstance(formula, tuple):
        return FUNCTIONS[formula[0]](*(computed(part, value_of) for part in formula[1:]))
    return value_of(formula) if isinstance(formula, str) else formula


@hypothesis.seed(SEED)
@seeded
@hypothesis.given(formulas, bindings)
def test_an_expression_has_the_value_and_the_bounds_of_its_formula(formula, values):
    size, number = computed(formula, symbol), computed(formula, values.get)
    assert evaluated(size, values) == evaluated(parsed(written(size)), values) == number
    assert sizes.least(size) <= number <= sizes.most(size)


@hypothesis.seed(SEED)
@seeded
@hypothesis.given(formulas, formulas, bindings)
def test_what_follows_from_a_requirement_holds_wherever_that_does(lhs, rhs, values):
    a, b = (computed(formula, symbol) for formula in (lhs, rhs))
    x, y = (computed(formula, values.get) for formula in (lhs, rhs))
    with (requirements := Requirements(str)).recording():
        require(a >= x - 1, "")
        require(a <= x + 2, "")
        decided = provably(a >= b), provably(a < b), provably(b > 0)
    for requirement in requirements.listed:
        requirement.check(values)
    assert all(map(operator.le, decided, (x >= y, x < y, y > 0)))


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_a_span_is_pythons_slice(step):
    ends = None, 0, 2, -1, -3, 2**63 - 1, -(2**63), M - 3
    for start, stop in ((start, stop) for start in ends for stop in ends):
        span = Span.sliced(N, start, stop, step)
        for values in ({"n": n, "m": m} for n in range(6) for m in (0, 3, 5)):
            first, length, low, high = (evaluated(x, values) for x in (*span[:2], start, stop))
            assert [first + at * step for at in range(length)] == [*range(values["n"])][
                low:high:step
            ]


def test_equal_sizes_are_written_alike():
    assert str(((N - 1) // 2 + 1 - 1) // 2 + 1) == "(n + 3) // 4"
    assert str((N + M) * 12 * N // (4 * N + 4 * M)) == "3 * n"
    assert minimum(N // 2, N) == N // 2


@pytest.mark.parametrize(
    "use", [int, float, range, np.arange, np.array, lambda n: n / 2, lambda n: bool(n > 3)]
)
def test_a_symbol_refuses_to_be_a_number(use):
    with pytest.raises(NetkilnError, match=r"fixed size for 'n'.*--input"):
        use(2 * N)


def test_an_importer_cannot_guess_that_sizes_differ():
    assert N != 1
    with strict_equality(), pytest.raises(NetkilnError, match="'n'"):
        bool(N == 1)


def test_shapes_with_symbols_as_text():
    assert parse_spec("batchx3x[max_len]xi64") == TensorSpec(("batch", 3, "max_len"), np.int64)
    assert parse_spec(str(spec := TensorSpec(("a x", 2)))) == spec

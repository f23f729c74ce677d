"""NNEF's compositional syntax, and the messages for text that is wrong."""

import numpy as np
import pytest

import netkiln
from nnef_models import OPERATORS, TRACT, load_model

X = {"x": np.float32([1, 2, 4])}
FRAGMENTS = f"""{OPERATORS}
fragment scaled(x: tensor<scalar>, by: scalar = 2.0) -> (z: tensor<scalar>) {{ z = x * by; }}
fragment both(x: tensor<scalar>) -> (a: tensor<scalar>, b: tensor<scalar>) {{ a = -x; b = x; }}
fragment total(xs: tensor<scalar>[]) -> (z: tensor<scalar>)
{{
    z = xs[0] + total(xs[1:]) if length_of(xs) > 0 else 0.0;
}}
fragment converted<? = scalar>(n: integer) -> (z: tensor<?>)
{{
    z = constant<?>(shape = [3], value = [n]);
}}
fragment endless(x: tensor<scalar>) -> (z: tensor<scalar>) {{ z = endless(x); }}
fragment opaque(x: tensor<scalar>) -> (z: tensor<scalar>);
fragment relu(x: tensor<scalar>) -> (z: tensor<scalar>) {{ z = x + 100.0; }}
"""


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("y = -x + 5.0;", [4, 3, 1]),
        ("y = x * (-2.0 + 5.0);", [3, 6, 12]),
        ("y = 8.0 / x / 2.0 - 1.0 - 1.0;", [2, 0, -1]),
        ("y = 1.0 + x * x ^ 2.0;", [2, 9, 65]),
        ("y = x > 1.0 && !(x > 3.0) || x < 0.0;", [False, True, False]),
        ("y = x * scalar(-7 / 2);", [-3, -6, -12]),
        ("y = x if (2 in [1, 2]) && 'a' + 'b' == \"ab\" else -x;", [1, 2, 4]),
        ("y = scaled(x) + scaled(x, by = 1e1);", [12, 24, 48]),
        ("(a, b) = both(x); y = a * b;", [-1, -4, -16]),
        ("y = total([x] * 3);", [3, 6, 12]),
        ("y = total([for i in range_of([5, 5, 5]) if i != 1 yield x * scalar(i)]);", [2, 4, 8]),
        ("y = total([for a in [1.0, 2.0], b in [3.0, 4.0] yield x * a * b]);", [11, 22, 44]),
        ("y = x + converted(n = 2) + cast<scalar>(converted<integer>(n = 1));", [4, 5, 7]),
        ("y = reshape(x, shape = [1] + shape_of(x));", [[1, 2, 4]]),
        ("y = relu(x);  # the graph's own definition wins", [101, 102, 104]),
    ],
)
def test_expression(statements, expected, tmp_path):
    model = load_model(tmp_path, statements, X, preamble=FRAGMENTS)
    assert model.evaluate(X)["y"].tolist() == expected


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("y = x +;", r"graph\.nnef:\d+:8: "),
        ("y = x + z;", r"graph\.nnef:\d+:9: .*'z' is not defined"),
        ("y = x; y = x;", "'y' is assigned twice"),
        ("y = endless(x);", "65 levels of fragments"),
        (f"y = {'-' * 5000}x;", "nested too deeply"),
        ("y = tile(x, repeats = [1] * 999999999);", "999,999,999 items of an array"),
        ("y = scaled(x, factor = 2.0);", "no parameter 'factor'"),
        ("y = softmax(x, axes = 'all');", "argument 'axes': expected an integer"),
        ("y = pad(x, padding = [(1, 1)], border = 'wrap');", "expected one of"),
        ("y = x[0];", "must be known at compile time"),
        ("y, y1, y2 = both(x);", "3 names take 2"),
        ("y = lstm(lstm(opaque(x)));", r"(?s)not supported:.*lstm x2.*opaque x1.*without a body"),
    ],
)
def test_refusal(statements, message, tmp_path):
    with pytest.raises(netkiln.NetkilnError, match=message):
        load_model(tmp_path, statements, X, preamble=FRAGMENTS)


@pytest.mark.parametrize(
    ("preamble", "rounded", "pooled"), [("", [-1, -2], [0, -1.5]), (TRACT, [-2, -3], [-1.5, -1.5])]
)
def test_the_dialect_decides_the_meaning(preamble, rounded, pooled, tmp_path):
    feeds = {"x": np.float32([-1.5, -2.5])}
    statements = "y0 = round(x); y1 = max_pool(x, size = [2], padding = [(1, 0)]);"
    outputs = load_model(tmp_path, statements, feeds, preamble=preamble).evaluate(feeds)
    assert [y.tolist() for y in outputs.values()] == [rounded, pooled]


def test_a_long_chain_needs_no_recursion(tmp_path):
    chain = "".join(f"t{n + 1} = add(t{n}, x);\n" for n in range(3000))
    model = load_model(tmp_path, f"t0 = copy(x);\n{chain}y = copy(t3000);", X)
    assert model.evaluate(X)["y"].tolist() == [3001, 6002, 12004]

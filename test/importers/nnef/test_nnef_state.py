"""Variables that `update` carries from one run to the next."""

import numpy as np
import pytest

import netkiln
from nnef_models import load_model

FEEDS = {"x": np.float32([1, 2]), "pick": np.int32([0])}
STATEMENTS = "y_new = update(total, total + x); y_old = gather(total, pick);"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    return load_model(folder, STATEMENTS, FEEDS, {"total": np.float32([10, 20])})


@pytest.fixture(scope="module")
def artifact(model):
    return model.compile()


def step(run):
    return [y.tolist() for y in run(FEEDS).values()]


def test_an_update_shows_in_the_next_run_until_a_reset(artifact):
    session = netkiln.Session(artifact)
    assert [step(session.run) for _ in range(2)] == [[[11, 22], [10]], [[12, 24], [11]]]
    session.reset()
    assert step(session.run) == [[11, 22], [10]]


def test_sessions_share_no_state(artifact):
    first, second = netkiln.Session(artifact), netkiln.Session(artifact)
    assert step(first.run) == step(second.run)


def test_a_failed_run_updates_nothing(artifact):
    session = netkiln.Session(artifact)
    with pytest.raises(netkiln.NetkilnError):
        session.run(FEEDS | {"pick": np.int32([7])})
    assert step(session.run) == [[11, 22], [10]]


def test_an_output_is_no_view_of_the_state(artifact):
    session = netkiln.Session(artifact)
    session.run(FEEDS)["y_new"][:] = 0
    assert step(session.run) == [[12, 24], [11]]


def test_the_evaluator_always_gives_the_first_run(model):
    assert step(model.evaluate) == step(model.evaluate) == [[11, 22], [10]]


def test_states_take_each_others_values_and_the_same_ones(tmp_path):
    stored = {name: np.float32([n, -n]) for n, name in enumerate("abcdef", 1)}
    statements = """t = x * 10.0; y_a = update(a, b); y_b = update(b, a); y_c = update(c, t);
        y_d = update(d, t); y_e = update(e, x); y_f = update(f, f + e); y_old = c + d;"""
    session = netkiln.Session(load_model(tmp_path, statements, FEEDS, stored).compile())
    runs = [[y[0] for y in step(session.run)] for _ in range(3)]
    assert runs == [[2, 1, 10, 10, 1, 11, 7], [1, 2, 10, 10, 1, 12, 20], [2, 1, 10, 10, 1, 13, 20]]

"""Artifacts that are damaged, replaced, or from an earlier release."""

import functools
import mmap
import pickle
import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest

import netkiln
from netkiln import NetkilnError, Session
from netkiln.support import host
from support import ROOT, assert_same, build_model


@pytest.fixture(scope="module")
def artifact(digits):
    return digits.compile(external_weights=True)


@pytest.fixture
def saved(artifact, tmp_path):
    artifact.save(path := tmp_path / "net.vmfb")
    return path


def released(name):
    """The first release compiled them: the digits, a running total from [10, 20], GatherRanges."""
    return ROOT / f"test/data/format1/{name}-{host.architecture()}.vmfb"


@pytest.mark.parametrize("suffix", [".vmfb", ".irpa"])
def test_any_flipped_bit_is_refused(saved, suffix):
    whole = (path := saved.with_suffix(suffix)).read_bytes()
    version = range(at := whole.find(b'"format_version": 3') + 18, at + 1)
    places = {*range(99), *range(0, len(whole), 97), *range(len(whole) - 40, len(whole))}
    for place, bit in [*((p, p % 8) for p in places), *((p, b) for p in version for b in range(8))]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << bit
        path.write_bytes(damaged)
        with pytest.raises(NetkilnError, match=r"damaged|not a usable"):
            Session(saved)


@pytest.mark.parametrize("suffix", [".vmfb", ".irpa"])
def test_a_live_session_does_not_depend_on_its_files(saved, suffix, image):
    session, path = Session(saved), saved.with_suffix(suffix)
    before = session.run({"image": image})
    for contents in bytes(path.stat().st_size), b"":
        path.write_bytes(contents)
        session.reset()
        assert_same(session.run({"image": image}), before, 0, 0)


@pytest.mark.parametrize("name", ["digits", "external"])
def test_format_1_gives_the_same_results(name, digits, image):
    session, expected = Session(released(name)), digits.evaluate({"image": image})
    for inputs in session.input_choices:
        count = inputs["image"].shape[0]
        results = session.run({"image": image.repeat(count, 0)})
        assert_same(results, {name: y.repeat(count, 0) for name, y in expected.items()})


def test_format_2_gives_the_same_results(digits, image):
    session = Session(ROOT / f"test/data/format2/digits-{host.architecture()}.vmfb")
    assert_same(session.run({"image": image}), digits.evaluate({"image": image}))


def test_format_1_keeps_its_state():
    session = Session(released("state"))
    totals = [session.run({"x": np.float32([1, 2])})["y"].tolist() for _ in range(2)]
    assert totals == [[11, 22], [12, 24]]


def test_format_1_trims_an_output_whose_length_depends_on_values():
    feeds = {"data": np.float32([5, 6, 7, 8]), "ranges": np.int32([[[2, 2], [0, 1]]])}
    assert Session(released("ranges")).run(feeds)["y"].tolist() == [7, 8, 5]


def test_format_1_is_checked_as_far_as_it_can_be(tmp_path):
    damaged = bytearray(released("digits").read_bytes())
    damaged[damaged.index(b"\x7fELF") + 2000] ^= 1
    (tmp_path / "net.vmfb").write_bytes(damaged)
    with pytest.raises(NetkilnError, match="damaged"):
        netkiln.Session(tmp_path / "net.vmfb")
    shutil.copy(released("external"), tmp_path / "net.vmfb")
    (tmp_path / "net.irpa").write_bytes(released("external").with_suffix(".irpa").read_bytes()[:99])
    with pytest.raises(NetkilnError, match="damaged"):
        netkiln.Session(tmp_path / "net.vmfb")


@pytest.mark.parametrize("external", [False, True])
def test_a_large_artifact_stays_on_the_disk_and_is_whole(external, tmp_path, monkeypatch):
    monkeypatch.setattr("netkiln.artifact.contents._CHUNK_BYTES", 2**16)
    random = np.random.default_rng(0)
    feeds, matrix = {"x": random.standard_normal((32, 512), "f")}, random.random((512, 1024), "f")
    model = build_model(feeds, lambda b, x: [b.matmul(x, b.constant(matrix))])
    artifact = model.compile(external_weights=external)
    assert isinstance(artifact._irpa or artifact._vmfb, mmap.mmap)
    artifact.save(path := tmp_path / "large.vmfb")
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
    for source in artifact, path, pickle.loads(pickle.dumps(artifact)):
        assert_same(netkiln.Session(source).run(feeds), {"y0": feeds["x"] @ matrix}, atol=1e-4)


@pytest.mark.slow
def test_compiling_makes_no_copy_of_all_weights():
    feeds, random = {"x": np.ones((32, 1024), "f")}, np.random.default_rng(0)
    matrices = random.random((48, 1024, 1024), "f")
    model = build_model(
        feeds, lambda b, x: [functools.reduce(b.matmul, map(b.constant, matrices), x)]
    )
    tracemalloc.start()
    model.compile()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.75 * matrices.nbytes

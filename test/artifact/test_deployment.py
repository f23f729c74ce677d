"""External weights, several shapes, `inspect`, and a device's installation."""

import shlex
import shutil

import numpy as np
import pytest

import netkiln
from flexflow_cases import as_text
from netkiln import NetkilnError, Session, TensorSpec
from support import DIGITS, assert_same, build_model, edited, tool

WIDE = "a = LINEAR(x) 1024; 11; 1\nb = LINEAR(a) 200; 10; 1"
WIDE_BYTES = 4 * (512 * 1024 + 1024 * 200)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    path = tmp_path_factory.mktemp("wide") / "wide.ff"
    path.write_text(as_text(WIDE))
    return netkiln.load(path, netkiln.SEEDED, inputs=[{"x": (n, 512)} for n in (1, 4, 16)])


@pytest.fixture(scope="module")
def external(wide, tmp_path_factory):
    path = tmp_path_factory.mktemp("with space") / "net.vmfb"
    wide.compile(external_weights=True).save(path)
    return path


def batch(size):
    return {"x": np.random.default_rng(size).standard_normal((size, 512), np.float32)}


@pytest.mark.parametrize("external_weights", [False, True])
def test_several_shapes_share_their_weights(wide, external_weights, tmp_path):
    artifact = wide.compile(external_weights=external_weights)
    artifact.save(tmp_path / "net.vmfb")
    assert WIDE_BYTES < sum(path.stat().st_size for path in tmp_path.iterdir()) < 1.1 * WIDE_BYTES
    for session in Session(artifact), Session(tmp_path / "net.vmfb"):
        assert session.inputs == wide.inputs == {"x": TensorSpec((1, 512))}
        assert [choice["x"].shape[0] for choice in session.input_choices] == [1, 4, 16]
        for size in 16, 1, 4:
            assert_same(session.run(batch(size)), wide.evaluate(batch(size)))
    for run in session.run, wide.evaluate:
        with pytest.raises(NetkilnError, match=r"(?s)\(3, 512\).*1x512xf32.*4x512xf32.*16x512xf32"):
            run(batch(3))
        with pytest.raises(NetkilnError, match="must be float32"):
            run({"x": np.zeros((4, 512))})


def test_weights_that_depend_on_the_shape_stay_apart(tmp_path):
    (tmp_path / "net.ff").write_text(as_text(WIDE))
    feeds = [{"x": np.ones((1, width), "f")} for width in (40, 50)]
    both = netkiln.load(tmp_path / "net.ff", netkiln.SEEDED, inputs=feeds)
    for feed in feeds:
        alone = netkiln.load(tmp_path / "net.ff", netkiln.SEEDED, inputs=feed)
        assert_same(both.evaluate(feed), alone.evaluate(feed), 0, 0)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [([], "a list of such dicts"), ([{"image": (2, 1, 8, 8)}] * 2, "given twice")],
)
def test_wrong_sets_of_shapes(inputs, message):
    with pytest.raises(NetkilnError, match=message):
        netkiln.load(DIGITS, inputs=inputs)


def test_external_weights_are_not_in_the_module(external):
    assert external.stat().st_size < WIDE_BYTES / 20


def test_an_archive_must_be_the_artifacts_own(digits, external, tmp_path):
    shutil.copy(external, path := tmp_path / "net.vmfb")
    with pytest.raises(NetkilnError, match=r"net\.irpa is missing"):
        Session(path)
    whole = external.with_suffix(".irpa").read_bytes()
    for kept in 0, 40, len(whole) // 2:
        path.with_suffix(".irpa").write_bytes(whole[:kept])
        with pytest.raises(NetkilnError, match=r"net\.irpa: it is (empty|damaged)"):
            Session(path)

    def retrained(seed):
        weight = np.random.default_rng(seed).random(99, "f")
        return build_model({"x": weight}, lambda b, x: [x * weight]).compile(external_weights=True)

    retrained(1).save(path)
    retrained(2).save(tmp_path / "other.vmfb")
    (tmp_path / "other.irpa").replace(path.with_suffix(".irpa"))
    with pytest.raises(NetkilnError, match="weights of another artifact"):
        Session(path)
    with pytest.raises(NetkilnError, match=r"name the \.vmfb"):
        retrained(1).save(tmp_path / "net.irpa")


def test_inspect_prints_commands_that_run(wide, external, tmp_path):
    report = tool("netkiln", "inspect", external, check=True).stdout
    for fact in "target     cpu", "IREE       3.14.0", "runs here  yes", "output 'b': 16x200xf32":
        assert fact in report
    commands = [line for line in report.splitlines() if line.startswith("iree-run-module")]
    for size, command in zip((1, 4, 16), commands, strict=True):
        np.save(tmp_path / "input0.npy", batch(size)["x"])
        tool(*shlex.split(command), cwd=tmp_path, check=True)
        assert_same({"b": np.load(tmp_path / "output0.npy")}, wide.evaluate(batch(size)))


def test_another_iree_release_is_refused_but_inspected(digits_vmfb, tmp_path):
    older = edited(digits_vmfb, b'"iree_version": "3.14', b'"iree_version": "3.11')
    (path := tmp_path / "older.vmfb").write_bytes(older)
    with pytest.raises(NetkilnError, match=r"for IREE 3\.11\.0.*iree-base-runtime==3\.11\.0"):
        Session(path)
    assert "runs here  no: it is for IREE 3.11.0" in tool("netkiln", "inspect", path).stdout


def test_the_flags(tmp_path):
    shapes = "--input", "image=1x1x8x8", "--input", "image=5x1x8x8"
    options = "--input-layout", "image=NHWC", "--output-layout", "probabilities=CN:NC"
    arguments = DIGITS, *shapes, *options, "--external-weights", "-o", tmp_path / "n.vmfb"
    printed = tool("netkiln", "compile", *arguments, check=True).stdout
    assert "input 'image': 5x8x8x1xf32\noutput 'probabilities': 10x5xf32\n" in printed
    assert sorted(path.name for path in tmp_path.iterdir()) == ["n.irpa", "n.vmfb"]
    timed = tool("netkiln", "bench", tmp_path / "n.vmfb", "--seconds=0", check=True).stdout
    assert [line.split()[1] for line in timed.splitlines()] == ["1x8x8x1xf32:", "5x8x8x1xf32:"]

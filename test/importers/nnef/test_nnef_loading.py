"""An NNEF model's files, and the options of `load`."""

import codecs
import tarfile

import numpy as np
import pytest

import netkiln
from netkiln import NetkilnError
from nnef_models import TRACT, load_model, tensor_file, write_model
from support import tool

X = {"x": np.float32([[1, 2, 3]])}
W = {"w": np.float32([[10, 20, 30]])}


@pytest.fixture
def folder(tmp_path):
    return write_model(tmp_path / "my model", "t = add(x, w);\ny = neg(t);", X, W)


def assert_works(path):
    assert netkiln.load(path).evaluate(X)["y"].tolist() == [[-11, -22, -33]]


def edit(folder, old, new):
    graph = folder / "graph.nnef"
    graph.write_text(graph.read_text("utf-8").replace(old, new), "utf-8")


def packed(folder, name, inner="."):
    path = folder.with_name(name)
    with tarfile.open(path, "w" if name.endswith(".tar") else "w:gz") as archive:
        archive.add(folder, inner)
    return path


def test_a_folder_or_its_graph(folder):
    assert_works(folder)
    assert_works(folder / "graph.nnef")


@pytest.mark.parametrize("name", ["m.tar", "m.nnef.tgz", "M.TAR.GZ", "m.nnef"])
@pytest.mark.parametrize("inner", [".", "nested/model"])
def test_an_archive(folder, name, inner):
    assert_works(packed(folder, name, inner))


def test_text_as_windows_saves_it(folder):
    graph = folder / "graph.nnef"
    graph.write_bytes(codecs.BOM_UTF8 + graph.read_bytes().replace(b"\n", " # é\r\n".encode()))
    assert_works(folder)


@pytest.mark.parametrize("damage", [lambda data: data[:-40], lambda data: data[:-8] + bytes(8)])
def test_a_damaged_archive(folder, damage):
    path = packed(folder, "m.tgz")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(NetkilnError, match="cut short, damaged or no tar archive"):
        netkiln.load(path)


@pytest.mark.parametrize("label", ["../w", "a/../../w", "C:/w"])
def test_a_label_stays_within_the_model(folder, label):
    (folder / "w.dat").rename(folder.parent / "w.dat")
    edit(folder, "'w'", f"'{label}'")
    with pytest.raises(NetkilnError, match="is no file name within the model"):
        netkiln.load(folder)


def test_a_leading_slash_means_the_model(folder):
    edit(folder, "'w'", "'/w'")
    assert_works(folder)


def test_an_archived_link_stays_within_the_archive(folder):
    link = folder / "w.dat"
    stored = link.rename(folder / "stored.dat")
    link.symlink_to("stored.dat")
    assert_works(packed(folder, "inside.tar"))
    link.unlink()
    link.symlink_to(stored.rename(folder.parent / "outside.dat"))
    with pytest.raises(NetkilnError, match=r"has no w\.dat"):
        netkiln.load(packed(folder, "outside.tar"))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "?"])
def test_item_type(dtype, tmp_path):
    stored = np.array([1, 0, 100] * 3).astype(dtype)
    model = load_model(tmp_path, "y = copy(w);", X, {"w": stored})
    assert model.evaluate(X)["y"].tolist() == stored.tolist()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (tensor_file(W["w"])[:-1], r"w\.dat: it is cut short"),
        (b"something else", "no NNEF tensor file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (tensor_file(W["w"].T), r"has the shape \(3, 1\), not \(1, 3\)"),
        (tensor_file(np.int32(W["w"])), "integer items, not scalar"),
        (tensor_file(np.uint8(W["w"]), codes=True), r"graph\.quant does not list"),
    ],
)
def test_a_wrong_tensor_file(folder, contents, message):
    (folder / "w.dat").write_bytes(contents)
    with pytest.raises(NetkilnError, match=message):
        netkiln.load(folder)


def test_seeded_weights_need_no_files(folder):
    (folder / "w.dat").unlink()
    with pytest.raises(NetkilnError, match="--seeded"):
        netkiln.load(folder)
    first, second = (netkiln.load(folder, netkiln.SEEDED).evaluate(X)["y"] for _ in range(2))
    assert first.tolist() == second.tolist() != (-X["x"]).tolist()


def test_inputs_override_a_shape(folder):
    assert netkiln.load(folder, inputs={"x": (5, 3)}).outputs["y"].shape == (5, 3)
    with pytest.raises(NetkilnError, match="no input 'image', only 'x'"):
        netkiln.load(folder, inputs={"image": (5, 3)})
    with pytest.raises(NetkilnError, match="has 2 axes"):
        netkiln.load(folder, inputs={"x": (3,)})


def test_inputs_set_symbols(tmp_path):
    write_model(tmp_path, "y = reshape(x, shape = [S * 3]);", X, preamble=TRACT)
    edit(tmp_path, "[1, 3]", "[S, 3]")
    with pytest.raises(NetkilnError, match=r"symbol 'S'.*--input"):
        netkiln.load(tmp_path)
    assert netkiln.load(tmp_path, inputs={"x": (4, 3)}).outputs["y"].shape == (12,)


def test_outputs_cut_off_what_is_unsupported(folder):
    edit(folder, "neg", "exotic")
    assert netkiln.load(folder, outputs=["t"]).evaluate(X)["t"].tolist() == [[11, 22, 33]]


def test_the_command_compiles_an_archive(folder):
    artifact = folder / "m.vmfb"
    tool("netkiln", "compile", packed(folder, "m.tgz"), "-o", artifact, check=True)
    assert netkiln.Session(artifact).run(X)["y"].tolist() == [[-11, -22, -33]]

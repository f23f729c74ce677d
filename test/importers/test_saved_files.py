"""Files as people save, name and mix them up, in every format."""

import tarfile
import unicodedata

import numpy as np
import pytest

import netkiln
from chains import CHAINS, INPUT, X, expected
from netkiln import NetkilnError

HABITS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n \n" + text.replace("\n", "\n\n"),
    "trailing spaces": lambda text: text.replace("\n", " \t\n"),
    "no last newline": str.rstrip,
}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "my modèles [v2]").mkdir()
    return folder


def check(*files):
    (y,) = netkiln.load(*files, inputs={INPUT: X}).evaluate({INPUT: X}).values()
    np.testing.assert_array_equal(y, expected())


@pytest.mark.parametrize("format", CHAINS)
def test_text_and_names_as_people_save_them(format, folder):
    model, weights = CHAINS[format](folder, 1)
    clean = model.read_text("utf-8")
    for habit in HABITS.values():
        model.write_bytes(habit(clean).encode())
        check(model, weights)
    for file in list(folder.iterdir()):
        file.rename(file.with_name(file.name.upper()))
    check(*(file and file.with_name(file.name.upper()) for file in (model, weights)))
    if format in ("caffe2", "nnef"):
        check(folder)


def test_an_archive_with_names_in_another_case_and_normal_form(folder):
    model, _ = CHAINS["nnef"](folder, 1)
    (folder / "größe.dat").rename(folder / unicodedata.normalize("NFD", "Größe.DAT"))
    model.rename(folder / "Graph.NNEF")
    check(folder)
    with tarfile.open(archive := folder.with_name("MODEL.TGZ"), "w:gz") as file:
        file.add(folder, "model")
    check(archive)


@pytest.mark.parametrize("format", CHAINS)
def test_utf16_is_named(format, folder):
    model, weights = CHAINS[format](folder, 1)
    model.write_text(model.read_text("utf-8"), "utf-16")
    with pytest.raises(NetkilnError, match="save it as UTF-8"):
        check(model, weights)


@pytest.mark.parametrize("format", ["caffe2", "flexflow", "torchscript"])
def test_model_and_weights_mixed_up(format, folder):
    model, weights = CHAINS[format](folder, 1)
    with pytest.raises(NetkilnError, match="swap them"):
        check(weights, model)
    with pytest.raises(NetkilnError, match=r"no graph.*pass .* as weights="):
        check(weights)
    with pytest.raises(NetkilnError, match=f"is a folder; name a file in it.*{weights.name}"):
        check(model, folder)


@pytest.mark.parametrize("format", ["flexflow", "torchscript", "onnx"])
def test_a_folder_for_the_model(format, folder):
    model, weights = CHAINS[format](folder, 1)
    for stated in None, format:
        with pytest.raises(NetkilnError, match=f"is a folder; name .* in it.*{model.name}"):
            netkiln.load(folder, weights, format=stated)


def test_a_folder_for_an_artifact(folder):
    with pytest.raises(NetkilnError, match="is a folder; name a file in it"):
        netkiln.Artifact(b"").save(folder)
    (folder / "net.vmfb").touch()
    with pytest.raises(NetkilnError, match=r"is a folder; name a file in it.*net\.vmfb"):
        netkiln.Session(folder)

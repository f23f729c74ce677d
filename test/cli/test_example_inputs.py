"""Arrays in files give the shapes and types of a model's inputs."""

import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import netkiln
from netkiln import NetkilnError, TensorSpec
from netkiln.cli.main import app
from support import DIGITS

GRAPH = """graph(%x : Tensor, %ids : Tensor, %k : int):
  %product : Tensor = aten::mul(%x, %ids)
  %y : Tensor = aten::mul(%product, %k)
  return (%y)"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "graph.txt").write_text(GRAPH)
    np.savez("in.npz", x=np.ones((2, 3), "f"), ids=np.ones(3, np.int32), k=np.int64(2))
    np.savez("part.npz", x=np.ones((2, 3), "f"))
    np.savez("other.npz", z=np.ones(3, "f"))
    np.savez("words.npz", x=np.array(["a"]))
    np.save("a=b.npy", np.ones((5, 3), np.float16))

    def invoke(line):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke


@pytest.mark.parametrize("start", ["inspect", "compile -o n.vmfb"])
def test_an_archive_gives_shapes_and_types(command, start):
    printed = command(f"{start} graph.txt --inputs in.npz")
    assert "input 'x': 2x3xf32\ninput 'ids': 3xi32\n" in printed


def test_quantize_takes_an_archive(command, image):
    np.savez("images.npz", image=image.repeat(3, 0))
    shutil.copytree(DIGITS, "digits")
    printed = command("quantize digits --inputs images.npz --weight-bits 8 -o n.vmfb")
    assert "input 'image': 3x1x8x8xf32" in printed


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ("--inputs part.npz --input ids=3xi8", "'x': 2x3xf32\ninput 'ids': 3xi8"),
        ("--inputs in.npz --input ids=[n]x3", "'ids': [n]x3xi32"),
        ("--inputs in.npz --input ids=1xi8", "'ids': 1xi8"),
        ("--inputs in.npz --input x=a=b.npy", "'x': 5x3xf16"),
        ("--inputs in.npz --input k=5", "'ids': 3xi32\noutput"),
    ],
)
def test_single_inputs_override_or_add(command, options, shown):
    assert shown in command(f"inspect graph.txt {options}")


def test_an_archive_serves_each_of_several_shapes(command):
    command("compile graph.txt --inputs in.npz --input x=1x3 --input x=4x3 -o n.vmfb")
    with netkiln.Session("n.vmfb") as session:
        assert [(specs["x"].shape, specs["ids"]) for specs in session.input_choices] == [
            ((rows, 3), TensorSpec([3], np.int32)) for rows in (1, 4)
        ]


def test_verify_feeds_an_array_to_a_shape_with_symbols(command):
    assert "agrees" in command("verify graph.txt --inputs in.npz --input x=[n]x3")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--inputs missing.npz", "cannot read missing.npz"),
        ("--inputs a=b.npy", "is one array; pass it as --input NAME="),
        ("--input x=in.npz", "pass it as --inputs in.npz"),
        ("--inputs other.npz", "there is no input 'z'"),
        ("--inputs words.npz", "input 'x'"),
        ("--input 2x3", "needs a name, as in --input NAME=2x3"),
    ],
)
def test_a_wrong_file_is_explained(command, options, message):
    with pytest.raises(NetkilnError, match=message):
        command(f"compile graph.txt -o n.vmfb {options}")


def test_an_artifact_takes_no_inputs(command, digits_vmfb):
    with pytest.raises(NetkilnError, match="the options are for models"):
        command(f"inspect {digits_vmfb} --inputs in.npz")

"""The command, as a user runs it."""

import re

import numpy as np
import onnx
import pytest
import typer
from typer.testing import CliRunner

import netkiln
from netkiln.cli import main, opt
from netkiln.runtime.devices import find_gpus
from onnx_models import model_of, normal
from support import DIGITS, assert_same, needs, tool


def test_compile_run_and_bench(tmp_path, image):
    def netkiln_(*arguments):
        finished = tool("netkiln", *arguments, cwd=tmp_path)
        assert (finished.returncode, finished.stderr) == (0, "")
        return finished.stdout

    batch = {"image": image.repeat(3, 0)}
    np.save(tmp_path / "a=b.npy", batch["image"])
    np.savez(tmp_path / "in.npz", **batch)
    files = DIGITS / "predict_net.pb", "--weights", DIGITS / "init_net.pb"
    printed = netkiln_(
        "compile", *files, "--input", "image=3x1x8x8xf32", "--output", "logits", "-o", "n.vmfb"
    )
    assert printed.splitlines()[:-1] == ["input 'image': 3x1x8x8xf32", "output 'logits': 3x10xf32"]

    netkiln_("run", "n.vmfb", "--input", "image=a=b.npy", "-o", "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        assert_same(
            dict(saved), netkiln.load(DIGITS, inputs=batch, outputs=["logits"]).evaluate(batch)
        )
    assert netkiln_("run", "n.vmfb", "--inputs", "in.npz").startswith(
        "output 'logits': 3x10xf32\n[["
    )
    assert re.match("median [0-9.]+ ms", netkiln_("bench", "n.vmfb", "--seconds", "0.1"))


@pytest.mark.parametrize(("target", "threads"), [("cpu", "1"), ("cpu", "2"), ("vulkan", "1")])
def test_a_profile_names_the_nodes_of_every_kernel(tmp_path, target, threads):
    needs(target == "cpu" or find_gpus(target), "a Vulkan device")
    text = "y = MatMul(x, w) z = Relu(y) a = Constant<value_int = 0>() s = CumSum(z, a)"
    proto, _ = model_of(13, text, {"x": normal(256, 256)}, {"w": normal(256, 128)})
    for node, name in zip(
        proto.graph.node, ['[/red] "é"', "relu", "axis", "[b]cum\nsum"], strict=True
    ):
        node.name = name
    onnx.save(proto, tmp_path / "m.onnx")
    netkiln.load(tmp_path / "m.onnx").compile(target, external_weights=True).save(
        tmp_path / "m.vmfb"
    )
    options = "--profile", "--seconds=0.05", "--threads", threads
    _, _, *rows, total = tool("netkiln", "bench", tmp_path / "m.vmfb", *options).stdout.splitlines()
    (product,) = (row.split(maxsplit=6) for row in rows if "matmul_" in row)
    milliseconds, _, calls, speed, _, _, nodes = product
    assert (calls, nodes.strip()) == ("1", """'[/red] "é"'""")
    assert 2 * 256 * 256 * 128 / 1e6 / float(milliseconds) == pytest.approx(float(speed), 0.1, 0.05)
    assert [row for row in rows if "main_dispatch" in row and "[b]cum\\nsum" in row]
    assert "in kernels" in total


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compile", DIGITS], "-o net.vmfb"),
        (["compile", "[/red].pb", "-o", "good"], "[/red].pb does not exist"),
        (["compile", DIGITS, "--input", "image=1,8", "-o", "good"], "'1,8' is not a shape"),
        (["compile", DIGITS, "--input", "1x1x8x8", "-o", "good"], "needs a name"),
        (["compile", DIGITS, "--input", "image=1x3x8x8", "-o", "good"], "input has 3 channels"),
        (["compile", DIGITS, "--target", "z80", "-o", "good"], "unknown target"),
        (["compile", DIGITS, "-o", "no/such/folder"], "cannot write no/such/folder"),
        (["run", "good"], "not a usable .vmfb"),
        (["run", "{vmfb}"], "the inputs are 'image'"),
        (["run", "{vmfb}", "--input", "image=good"], "good: this is not a whole .npy"),
        (["run", "{vmfb}", "--input", f"image={DIGITS / 'held_out.npz'}"], "pass it as --inputs"),
    ],
)
def test_errors_are_one_message_and_touch_no_file(arguments, message, digits_vmfb, tmp_path):
    (tmp_path / "good").write_text("precious")
    finished = tool(
        "netkiln", *(digits_vmfb if a == "{vmfb}" else a for a in arguments), cwd=tmp_path
    )
    assert finished.returncode == 1
    assert finished.stderr.startswith("error: ") and message in finished.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize("app", [main.app, opt.app])
def test_every_help_has_an_example_that_parses(app):
    group = typer.main.get_command(app)
    for name in ["", *getattr(group, "commands", ())]:
        shown = CliRunner().invoke(app, [*name.split(), "--help"]).output
        _, *words = shown.partition("Example:")[2].replace("-\n  ", "-").split()
        command = group.commands[words.pop(0)] if app is main.app else group
        assert command.name == name or not name
        command.make_context(name, words)

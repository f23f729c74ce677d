"""The command, as a user runs it."""

import re

import numpy as np
import pytest

import netkiln
from support import DIGITS, assert_same, tool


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
    assert printed == "input 'image': 3x1x8x8xf32\noutput 'logits': 3x10xf32\n"

    netkiln_("run", "n.vmfb", "--input", "image=a=b.npy", "-o", "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        assert_same(
            dict(saved), netkiln.load(DIGITS, inputs=batch, outputs=["logits"]).evaluate(batch)
        )
    assert netkiln_("run", "n.vmfb", "--inputs", "in.npz").startswith(
        "output 'logits': 3x10xf32\n[["
    )
    assert re.match("median [0-9.]+ ms", netkiln_("bench", "n.vmfb", "--seconds", "0.1"))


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

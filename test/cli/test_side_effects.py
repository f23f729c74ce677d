"""What a compilation or a long service leaves behind, and what a terminal sees meanwhile."""

import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import netkiln
from support import DIGITS, build_model, tool

NETKILN = Path(sys.executable).with_name("netkiln")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The working directory and the temporary one, with an earlier artifact in it."""
    (tmp_path / "net.vmfb").write_text("precious")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_untouched(scratch):
    assert {path.name: path.read_text() for path in scratch.iterdir()} == {"net.vmfb": "precious"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_compilation_leaves_nothing(number, scratch):
    command = [NETKILN, "compile", DIGITS, "--untuned", "-o", "net.vmfb"]
    options = {"start_new_session": True, "stderr": subprocess.PIPE, "text": True}
    # A shell makes its background jobs ignore Ctrl-C.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, **options) as process:
        while not list(scratch.glob("*/dispatches")):  # IREE is at work
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    assert_untouched(scratch)


def test_a_full_disk_is_one_message_and_leaves_nothing(scratch):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    finished = tool("netkiln", "compile", DIGITS, "-o", "net.vmfb", preexec_fn=fill)
    assert finished.returncode == 1 and finished.stderr.startswith("error: ")
    assert "File too large" in finished.stderr
    assert_untouched(scratch)


def test_a_full_disk_while_saving_external_weights(scratch):
    weight = np.arange(100_000, dtype="f")
    artifact = build_model({"x": weight}, lambda b, x: [x * weight]).compile(external_weights=True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(netkiln.NetkilnError, match=r"cannot write .*net\.irpa"):
            artifact.save("net.vmfb")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_untouched(scratch)


def test_compiling_twice_gives_the_same_bytes(tmp_path):
    files = []
    for seed in "1", "2":
        folder = shutil.copytree(DIGITS, tmp_path / f"copy {seed}")
        arguments = "compile", folder, "--external-weights", "-o", folder / "net.vmfb"
        tool("netkiln", *arguments, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
        files.append([path.read_bytes() for path in sorted(folder.glob("net.*"))])
    assert files[0] == files[1] != []


def test_running_does_not_grow_memory(digits_vmfb):
    script = f"""
import netkiln, numpy, resource
session, feeds = netkiln.Session({str(digits_vmfb)!r}), {{"image": numpy.ones((1, 1, 8, 8), "f")}}
for count in 1000, 30_000:
    for _ in range(count):
        session.run(feeds)
    print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
"""
    before, after = map(int, tool("python", "-c", script, check=True).stdout.split())
    assert after - before < 30_000 * 8  # less than the smallest allocation a run


def test_a_terminal_shows_progress(scratch):
    screen, terminal = pty.openpty()
    command, shown = [NETKILN, "compile", DIGITS, "--emit", "optimized"], b""
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as p:
        os.close(terminal)
        with os.fdopen(screen, "rb", 0) as file, suppress(OSError):  # Linux's way to end a terminal
            while data := file.read(4096):
                shown += data
        assert p.stdout.read().startswith(b"module {")
    assert b"reading the model" in shown and b"compiling" in shown

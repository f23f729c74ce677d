"""Sessions in forked, confined and long-running processes, on Linux."""

import os
import resource
import sys

import numpy as np
import pytest

import netkiln
from netkiln.dialect import ops
from netkiln.runtime import cores
from support import build_model, tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and /proc")

FEEDS = {"x": np.ones((1200, 4), "f")}


def wide(b, x):
    """Two tensors of 40 MB, which the C library would map anew, lie between its ends."""
    wide = b.clamp(b.matmul(x, b.constant(np.ones((4, 8192), "f"))), 0)
    down = b.constant(np.ones((8192, 1), "f"))
    return b.matmul(wide, down) + b.matmul(b.softmax(wide, 1), down)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "net.vmfb"
    build_model(FEEDS, lambda b, x: [wide(b, x)]).compile().save(path)
    return path


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    def define(b, x):
        runs = b.emit(ops.State(b.constant(0, "f"), "runs"))
        return wide(b, x) + runs, b.emit(ops.Update(runs, runs + 1))

    path = tmp_path_factory.mktemp("counting") / "net.vmfb"
    build_model(FEEDS, define).compile().save(path)
    return path


def in_child(artifact, threads, statements):
    """What the child prints, and then the parent's next result."""
    script = f"""
import netkiln, numpy, os, signal, sys
netkiln.load  # the compiler has threads of its own
session = netkiln.Session({str(artifact)!r}, threads={threads})
def run():
    try:
        y = session.run({{"x": numpy.ones((1200, 4), "f")}})["y0"]
        print(round(y[0, 0]) - 32769, flush=True)
    except netkiln.NetkilnError as error:
        print("reset()" in str(error), flush=True)
run()
if not os.fork():
    signal.alarm(60)
    {statements}
    sys.exit()
assert os.wait()[1] == 0
run()
"""
    finished = tool("python", "-W", "ignore", "-c", script, check=True)
    assert not finished.stderr
    return finished.stdout.split()[1:]


def test_a_forked_child_gets_threads_of_its_own(plain):
    assert in_child(plain, 2, "run(); run(); session.close()") == ["0", "0", "0"]


def test_state_is_copied_by_fork_or_else_refused(counting):
    assert in_child(counting, 1, "run(); run()") == ["1", "2", "1"]
    assert in_child(counting, 2, "run(); session.reset(); run()") == ["True", "0", "1"]


@pytest.mark.parametrize("threads", [1, 2])
def test_intermediate_tensors_keep_their_memory(plain, threads):
    session, faults = netkiln.Session(plain, threads=threads), []
    for _ in range(6):
        session.run(FEEDS)
        faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
    assert min(np.diff(faults)) < 100


def test_workers_stay_on_the_cores_of_their_process(plain):
    core = max(os.sched_getaffinity(0))
    script = f"""
import os
os.sched_setaffinity(0, [{core}])
import netkiln, numpy
for threads in None, 2:
    with netkiln.Session({str(plain)!r}, threads=threads) as session:
        session.run({{"x": numpy.ones((1200, 4), "f")}})
        print(*{{c for t in os.listdir("/proc/self/task") for c in os.sched_getaffinity(int(t))}})
"""
    assert tool("python", "-c", script, check=True).stdout.split() == [str(core)] * 2


V1, V2 = "sys/fs/cgroup/cpu,cpuacct", "sys/fs/cgroup"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {f"{V2}/cpu.max": "max 100000"}, 4),
        ("0::/", {f"{V2}/cpu.max": "250000 100000"}, 2),
        ("0::/a/b", {f"{V2}/a/cpu.max": "50000 100000", f"{V2}/a/b/cpu.max": "max 100000"}, 1),
        (
            "1:cpu,cpuacct:/host",
            {f"{V1}/cpu.cfs_quota_us": "30", f"{V1}/cpu.cfs_period_us": "10"},
            3,
        ),
        ("1:cpu,cpuacct:/", {f"{V1}/cpu.cfs_quota_us": "-1", f"{V1}/cpu.cfs_period_us": "10"}, 4),
    ],
)
def test_the_default_is_the_physical_cores_within_the_quota(
    groups, files, expected, tmp_path, monkeypatch
):
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    topology = {siblings.format(cpu): f"{cpu % 4},{cpu % 4 + 4}" for cpu in range(8)}
    for name, text in {"proc/self/cgroup": groups, **topology, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cores, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    assert cores.usable_cores() == expected

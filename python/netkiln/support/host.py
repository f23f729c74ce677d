"""What this machine's processor can run."""

import functools
import platform
import subprocess
from pathlib import Path

from iree.runtime import benchmark_exe

_CPU_INFO = Path("/proc/cpuinfo")


def architecture() -> str:
    """The architecture, as LLVM's triples spell it."""
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


@functools.cache
def cpu_features() -> frozenset[str]:
    """By LLVM's names: those that IREE's runtime detects, and AVX-VNNI if Linux lists it."""
    tool = Path(benchmark_exe()).with_stem("iree-cpuinfo")
    report = subprocess.run([tool], capture_output=True, text=True, check=True).stdout
    rows = (line.split() for line in report.splitlines())
    found = {row[0] for row in rows if row[1:] == ["1"]}
    if _linux_lists(b"avx_vnni"):
        found.add("avxvnni")
    return frozenset(found)


def is_amd() -> bool:
    return _linux_lists(b"AuthenticAMD")


def _linux_lists(word: bytes) -> bool:
    return _CPU_INFO.exists() and word in _CPU_INFO.read_bytes().split()


def core_cache_bytes() -> int:
    """The size of the smallest L2 cache, or 0 where the system lists none."""
    caches = Path("/sys/devices/system/cpu").glob("cpu*/cache/index2/size")
    return 1024 * min((int(size.read_text().strip("K\n")) for size in caches), default=0)

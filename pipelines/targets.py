"""The machines that netkiln compiles for."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from netkiln import _host
from netkiln._errors import NetkilnError, quoted


class VectorUnit(NamedTuple):
    lanes: int  # float32 elements in a register
    registers: int


AVX512, AVX2, NEON = VectorUnit(16, 32), VectorUnit(8, 16), VectorUnit(4, 32)


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str
    cpu: str
    features: tuple[str, ...]  # those that `Session` can check for
    vectors: VectorUnit | None  # None leaves all code generation to IREE

    @staticmethod
    def named(name: str) -> "Target":
        if name == "cpu":
            return _this_machine()
        if name not in _TARGETS:
            raise NetkilnError(f"unknown target {name!r}; use one of {quoted(['cpu', *_TARGETS])}")
        return _TARGETS[name]

    @property
    def iree_flags(self) -> list[str]:
        return [
            "--iree-hal-target-device=local",
            "--iree-hal-local-target-device-backends=llvm-cpu",
            f"--iree-llvmcpu-target-triple={self.architecture}-unknown-unknown-eabi-elf",
            f"--iree-llvmcpu-target-cpu={self.cpu}",
            "--iree-llvmcpu-debug-symbols=false",
        ]


_V3 = ("avx", "avx2", "f16c", "fma")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")

# Within an architecture, the more capable target comes first.
_TARGETS = {
    target.name: target
    for target in (
        Target("x86-64-v4", "x86_64", "x86-64-v4", _V4, AVX512),
        Target("x86-64-v3", "x86_64", "x86-64-v3", _V3, AVX2),
        Target("x86-64", "x86_64", "x86-64", (), None),
        Target("aarch64", "aarch64", "generic", (), NEON),
    )
}


def _this_machine() -> Target:
    """The best target that runs here. LLVM's `host` could use features that nothing checks for."""
    architecture, features = _host.architecture(), _host.cpu_features()
    for target in _TARGETS.values():
        if target.architecture == architecture and features.issuperset(target.features):
            return replace(target, name="cpu")
    raise NetkilnError(f"netkiln cannot compile for {architecture}; name a target")

"""The machines that netkiln compiles for."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from netkiln.artifact.record import LOCAL_MEMORY, Device
from netkiln.pipelines.vector_units import (
    AVX2,
    AVX512,
    AVX_VNNI,
    BF16,
    RVV,
    RVV_256,
    VNNI,
    Precision,
    VectorUnit,
    neon,
)
from netkiln.support import NetkilnError, host, quoted

_AMD_AVX512_BYTE_COST = 0.2  # measured on a Zen 4


class GpuModel(NamedTuple):
    cores: int  # multiprocessors, each of which takes whole workgroups
    threads: int  # the most in a workgroup
    shared_bytes: int  # the most of a workgroup
    sums: int  # the most that a thread keeps in its register tile
    has_byte_dot: bool = True
    has_tensor_cores: bool = False


LARGE_NVIDIA = GpuModel(132, 256, 48 * 1024, 64, has_tensor_cores=True)  # an H100
DESKTOP = GpuModel(132, 256, 32 * 1024, 64)  # the same, within the limits of every desktop GPU
PORTABLE = GpuModel(32, 128, 16 * 1024, 32)  # within what Vulkan promises of every device


@dataclass(frozen=True)
class Target:
    name: str
    description: str
    device: Device
    architecture: str
    iree_flags: tuple[str, ...]
    features: tuple[str, ...] = ()  # of a CPU, as far as `Session` can check for them
    vectors: VectorUnit | None = None
    gpu: GpuModel | None = None

    @property
    def back_end(self) -> Literal["cpu", "gpu"] | None:
        """The one that the machine is described for. Without one, IREE generates all code."""
        return "cpu" if self.vectors else "gpu" if self.gpu else None

    @staticmethod
    def named(name: str, precision: Precision = "f32") -> "Target":
        if name == "cpu":
            return _this_machine(precision)
        if name not in TARGETS:
            family = f"{str(name).partition(':')[0]}:"
            models = [known for known in TARGETS if f"{known}:".startswith(family)]
            choices = models or ["cpu", *(known for known in TARGETS if ":" not in known)]
            newer = ". 'cuda' also runs on newer GPUs, such as sm_90" * (family == "cuda:")
            raise NetkilnError(f"unknown target {name!r}; use one of {quoted(choices, 20)}{newer}")
        return TARGETS[name]


def _cpu(
    name: str,
    description: str,
    architecture: str,
    *llvm_options: str,
    features: tuple[str, ...] = (),
    vectors: VectorUnit | None = None,
) -> Target:
    options = f"triple={architecture}-unknown-unknown-eabi-elf", *llvm_options
    flags = (
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-debug-symbols=false",
        *(f"--iree-llvmcpu-target-{option}" for option in options),
    )
    return Target(name, description, "cpu", architecture, flags, features, vectors)


def _x86(name: str, about: str, features: tuple[str, ...], vectors: VectorUnit | None) -> Target:
    added = (f"+{feature}" for feature in features if feature.endswith(("vnni", "bf16")))
    changes = *(f"-{feature}" for feature in _UNDETECTED), *added
    options = (
        f"cpu={name.removesuffix('-vnni').removesuffix('-bf16')}",
        f"cpu-features={','.join(changes)}",
    )
    return _cpu(name, about, "x86_64", *options, features=features, vectors=vectors)


def _arm(name: str, about: str, core: str, features: tuple[str, ...] = ()) -> Target:
    """LLVM lists SVE for every core with i8mm. A system may turn that off, and IREE miscompiles
    for such a list even if a later entry takes SVE away. So those cores are scheduled as the
    Cortex-X1, which has the Neoverse V1's pipelines and no SVE.
    """
    changes = "-aes", "-sha2", *(f"+{feature}" for feature in features)  # a board may lack those
    options = (
        f"cpu={'cortex-x1' if 'i8mm' in features else core}",
        f"cpu-features={','.join(changes)}",
        f"data-layout={_ARM_DATA_LAYOUT}",
    )
    return _cpu(name, about, "aarch64", *options, features=features, vectors=neon(features))


def _board(name: str, about: str, core: str, cache_kib: int) -> Target:
    target = _arm(name, f"{about} ({core})", core, _ARM_CORES[core])
    assert target.vectors is not None
    return replace(target, vectors=target.vectors._replace(cache_bytes=cache_kib * 1024))


def _riscv(name: str, about: str, features: tuple[str, ...], vectors: VectorUnit | None) -> Target:
    extensions = ",".join(f"+{extension}" for extension in (*"mafdc", *features))
    options = "cpu=generic-rv64", "abi=lp64d", f"cpu-features={extensions}"
    return _cpu(name, about, "riscv64", *options, features=features, vectors=vectors)


def _cuda(name: str, about: str, gpu: str) -> Target:
    flags = "--iree-hal-target-device=cuda", f"--iree-cuda-target={gpu}"
    generation = int(gpu.removeprefix("sm_"))
    model = LARGE_NVIDIA._replace(has_byte_dot=generation >= 61, has_tensor_cores=generation >= 80)
    return Target(name, about, "cuda", gpu, flags, gpu=model)


def _vulkan(name: str, about: str, gpu: GpuModel) -> Target:
    flags = (f"--iree-hal-target-device=gpu={_VULKAN}",)
    return Target(name, about, "vulkan", "spirv", flags, gpu=gpu)


# IREE's portable profile emulates every type but the 32-bit ones, and gets them wrong. Its
# profiles of real GPUs fix a subgroup size, and miscompute on any other. This one is the portable
# profile with native types, of which a shader demands only those that it uses, and with no shared
# memory for IREE's own dispatches (see `separate_loop_nests`).
_VULKAN = """#hal.device.target<"vulkan", [#hal.executable.target<"vulkan-spirv", "vulkan-spirv-fb",
    {iree_codegen.target_info = #iree_gpu.target<arch = "", features = "spirv:v1.6,cap:Shader",
      wgp = <compute = fp64|fp32|fp16|int64|int32|int16|int8, storage = b64|b32|b16|b8,
        subgroup = none, dot = dp4xi8toi32, subgroup_size_choices = [64],
        max_workgroup_sizes = [128, 128, 64], max_thread_count_per_workgroup = 128,
        max_workgroup_memory_bytes = 0,
        max_workgroup_counts = [65535, 65535, 65535]>>}>]> : !hal.device"""

# The x86-64 levels include these, but IREE's runtime cannot tell whether a CPU has them.
_UNDETECTED = "bmi", "bmi2", "cx16", "lzcnt", "movbe", "popcnt", "sahf"
_V3 = ("avx", "avx2", "f16c", "fma")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")
# LLVM's own, less its preference to align i8 and i16 to four bytes. MLIR would promise that of
# every vector of them, and LLVM then reads the wrong elements.
_ARM_DATA_LAYOUT = "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-n32:64-S128-Fn32"
_ARMV8_2 = ("dotprod", "fullfp16", "lse")
_ARMV8_6 = (*_ARMV8_2, "bf16", "fp16fml", "i8mm")
_ARM_CORES = {
    **{f"cortex-a{n}": () for n in (53, 57, 72, 73)},
    **{f"cortex-{model}": _ARMV8_2 for model in ("a55", "a76", "a77", "a78", "a78ae", "x1")},
    **{f"cortex-a{n}": _ARMV8_6 for n in (510, 520, 710, 715, 720, 725)},
    **{f"cortex-x{n}": _ARMV8_6 for n in (2, 3, 4, 925)},
    "neoverse-n1": _ARMV8_2,
    **{f"neoverse-{model}": _ARMV8_6 for model in ("n2", "n3", "v1", "v2", "v3")},
}
# An artifact for this machine demands these only if its precision uses them.
_FOR_PRECISION = {"avx512bf16": "bf16", "bf16": "bf16", "fp16fml": "f16"}
_NVIDIA_GPUS = [f"sm_{n}" for n in (60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 120)]  # IREE's

# Except on Arm, `cpu` takes the first that the machine runs.
TARGETS = {
    target.name: target
    for target in (
        _x86(
            "x86-64-v4-bf16",
            "x86-64 with AVX-512, VNNI and BF16 kernels",
            (*_V4, "avx512bf16", "avx512vnni"),
            BF16,
        ),
        _x86("x86-64-v4-vnni", "x86-64 with AVX-512 and VNNI kernels", (*_V4, "avx512vnni"), VNNI),
        _x86("x86-64-v4", "x86-64 with AVX-512 kernels", _V4, AVX512),
        _x86(
            "x86-64-v3-vnni", "x86-64 with AVX2 and AVX-VNNI kernels", (*_V3, "avxvnni"), AVX_VNNI
        ),
        _x86("x86-64-v3", "x86-64 with AVX2 kernels", _V3, AVX2),
        _x86("x86-64", "Any x86-64, without kernels", (), None),
        _arm("aarch64", "Any 64-bit Arm, with NEON kernels", "generic"),
        *(_arm(f"aarch64:{core}", "For one core", core, f) for core, f in _ARM_CORES.items()),
        _board("raspberry-pi-4", "Raspberry Pi 4, 400 and CM4", "cortex-a72", 256),
        _board("raspberry-pi-5", "Raspberry Pi 5, 500 and CM5", "cortex-a76", 512),
        _board("jetson-orin", "The CPU of a Jetson Orin", "cortex-a78ae", 256),
        _board("graviton2", "AWS Graviton2", "neoverse-n1", 1024),
        _board("graviton3", "AWS Graviton3", "neoverse-v1", 1024),
        _board("graviton4", "AWS Graviton4", "neoverse-v2", 1024),
        _riscv(
            "riscv64-v256", "RV64GCV, with kernels for 256-bit vectors", ("v", "zvl256b"), RVV_256
        ),
        _riscv("riscv64-v", "RV64GCV, with vector kernels", ("v",), RVV),
        _riscv("riscv64", "RV64GC, without kernels", (), None),
        _vulkan("vulkan", "Any Vulkan 1.3 device", PORTABLE),
        _vulkan("vulkan:desktop", "With tiles for a large GPU", DESKTOP),
        _cuda("cuda", "NVIDIA GPUs from sm_80 (Ampere) on", "sm_80"),
        *(_cuda(f"cuda:{gpu}", "From one generation on", gpu) for gpu in _NVIDIA_GPUS),
    )
}


def describe_targets() -> dict[str, str]:
    """A family's models share a row."""
    rows = {"cpu": "This machine, with all of its features that the kernels use"}
    for name, target in TARGETS.items():
        family, _, model = name.partition(":")
        label = f"{family}:NAME" if model else name
        start = f"{rows[label]}," if label in rows else f"{target.description}:"
        rows[label] = f"{start} {model}" if model else target.description
    return rows


def _this_machine(precision: Precision) -> Target:
    """LLVM's `host` could use features that nothing checks for."""
    features = {x for x in host.cpu_features() if _FOR_PRECISION.get(x, precision) == precision}
    target = _best_for(host.architecture(), features)
    if unit := target.vectors:
        own = min(host.core_cache_bytes(), LOCAL_MEMORY)
        unit = unit._replace(cache_bytes=max(own, unit.cache_bytes))
        if unit.lanes == AVX512.lanes and host.is_amd():
            unit = unit._replace(byte_cost=_AMD_AVX512_BYTE_COST)
    return replace(target, name="cpu", vectors=unit)


def _best_for(architecture: str, features: set[str]) -> Target:
    if architecture == "aarch64":  # whose cores have the extensions in any combination
        return _arm("aarch64", "", "generic", tuple(x for x in _ARMV8_6 if x in features))
    for target in TARGETS.values():
        if target.architecture == architecture and features.issuperset(target.features):
            return target
    raise NetkilnError(f"netkiln cannot compile for {architecture}; name a target")

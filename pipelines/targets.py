"""The machines that netkiln compiles for."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from netkiln.artifact.record import LOCAL_MEMORY, Device
from netkiln.support import NetkilnError, host, quoted, require

Precision: TypeAlias = Literal["f32", "f16", "bf16"]


class VectorUnit(NamedTuple):
    lanes: int  # float32 elements in a register
    registers: int
    cache_bytes: int  # of a core's L2: the least that such processors have
    pair_product: str | None = None  # LLVM's intrinsic that sums two int16 products a lane
    byte_product: str | None = None  # and the one that adds four byte products to a lane
    byte_inputs: str = "int8"  # what that one multiplies with int8 weights
    half_products: tuple[tuple[Precision, str], ...] = ()  # those that add halves' to float32
    permute: str | None = None  # the one that looks each lane up in a vector of floats
    streams: int = 1  # in how many a core reads memory fastest: eight on a Zen 3, one on a Zen 4
    byte_cost: float = 0.45  # the vector multiply-adds that it does while a byte comes from memory


AVX2 = VectorUnit(8, 16, 256 * 1024, "llvm.x86.avx2.pmadd.wd", streams=8)
AVX_VNNI = AVX2._replace(byte_product="llvm.x86.avx512.vpdpbusd.256", byte_inputs="uint8")
AVX512 = VectorUnit(
    16, 32, 512 * 1024, "llvm.x86.avx512.pmaddw.d.512", permute="llvm.x86.avx512.permvar.sf.512"
)
VNNI = AVX512._replace(byte_product="llvm.x86.avx512.vpdpbusd.512", byte_inputs="uint8")
BF16 = VNNI._replace(half_products=(("bf16", "llvm.x86.avx512bf16.dpbf16ps.512"),))
NEON = VectorUnit(4, 32, 256 * 1024)
NEON_DOT = NEON._replace(byte_product="llvm.aarch64.neon.sdot")
NEON_HALVES = NEON_DOT._replace(
    half_products=(("bf16", "llvm.aarch64.neon.bfdot"), ("f16", "llvm.aarch64.neon.fmlal"))
)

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


def _arm(name: str, about: str, cpu: str, features: tuple[str, ...] = ()) -> Target:
    vectors = NEON_HALVES if "bf16" in features else NEON_DOT if "dotprod" in features else NEON
    return _cpu(name, about, "aarch64", f"cpu={cpu}", features=features, vectors=vectors)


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
_ARMV8_2 = ("dotprod", "fullfp16", "lse")
_ARM_CORES = {
    **dict.fromkeys(("cortex-a53", "cortex-a57", "cortex-a72", "cortex-a73"), ()),
    **dict.fromkeys(("cortex-a55", "cortex-a76", "cortex-a78", "neoverse-n1"), _ARMV8_2),
    "neoverse-v1": (*_ARMV8_2, "bf16", "fp16fml"),
}
_RV64GC = "cpu=generic-rv64", "abi=lp64d", "cpu-features=+m,+a,+f,+d,+c"
_NVIDIA_GPUS = [f"sm_{n}" for n in (60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 120)]  # IREE's

# Within an architecture, `cpu` takes the first that the machine runs.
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
        _cpu("riscv64", "RV64GC, without kernels", "riscv64", *_RV64GC),
        _vulkan("vulkan", "Any Vulkan 1.3 device", PORTABLE),
        _vulkan("vulkan:desktop", "With tiles for a large GPU", DESKTOP),
        _cuda("cuda", "NVIDIA GPUs from sm_80 (Ampere) on", "sm_80"),
        *(_cuda(f"cuda:{gpu}", "From one generation on", gpu) for gpu in _NVIDIA_GPUS),
    )
}


def describe_targets() -> dict[str, str]:
    """A family's models share a row."""
    rows = {"cpu": "The best of these that this machine runs"}
    for name, target in TARGETS.items():
        family, _, model = name.partition(":")
        label = f"{family}:NAME" if model else name
        start = f"{rows[label]}," if label in rows else f"{target.description}:"
        rows[label] = f"{start} {model}" if model else target.description
    return rows


def _this_machine(precision: Precision) -> Target:
    """LLVM's `host` could use features that nothing checks for."""
    architecture, features = host.architecture(), host.cpu_features()
    if precision != "bf16":  # the artifact would demand what it does not use
        features -= {"avx512bf16"}
    fitting = [
        target
        for target in TARGETS.values()
        if target.architecture == architecture and features.issuperset(target.features)
    ]
    require(fitting, f"netkiln cannot compile for {architecture}; name a target")
    if unit := fitting[0].vectors:
        own = min(host.core_cache_bytes(), LOCAL_MEMORY)
        unit = unit._replace(cache_bytes=max(own, unit.cache_bytes))
        if unit.lanes == AVX512.lanes and host.is_amd():
            unit = unit._replace(byte_cost=_AMD_AVX512_BYTE_COST)
    return replace(fitting[0], name="cpu", vectors=unit)

"""What the kernels need to know of a CPU: its registers, its cache and its products."""

from collections.abc import Collection
from typing import Literal, NamedTuple, TypeAlias

Precision: TypeAlias = Literal["f32", "f16", "bf16"]


class VectorUnit(NamedTuple):
    lanes: int  # float32 elements in a register
    registers: int
    cache_bytes: int  # of a core's L2: the least that such processors have
    pair_product: str | None = None  # LLVM's intrinsic that sums two int16 products a lane
    byte_product: str | None = None  # and the one that adds four byte products to a lane
    byte_inputs: str = "int8"  # what that one multiplies with int8 weights
    half_products: tuple[tuple[Precision, str], ...] = ()  # those that add halves' to float32
    byte_matrix_product: str | None = None  # those that multiply two rows by two channels
    bfloat_matrix_product: str | None = None
    long_byte_product: tuple[str, str] | None = None  # bytes to int16, and its pairs to int32
    by_element: bool = False  # whether a factor can be any one lane of a register
    permute: str | None = None  # the intrinsic that looks each lane up in a vector of floats
    streams: int = 1  # in how many a core reads memory fastest: eight on a Zen 3, one on a Zen 4
    byte_cost: float = 0.45  # the vector multiply-adds that it does while a byte comes from memory


AVX2 = VectorUnit(8, 16, 256 * 1024, "llvm.x86.avx2.pmadd.wd", streams=8)
AVX_VNNI = AVX2._replace(byte_product="llvm.x86.avx512.vpdpbusd.256", byte_inputs="uint8")
AVX512 = VectorUnit(
    16, 32, 512 * 1024, "llvm.x86.avx512.pmaddw.d.512", permute="llvm.x86.avx512.permvar.sf.512"
)
VNNI = AVX512._replace(byte_product="llvm.x86.avx512.vpdpbusd.512", byte_inputs="uint8")
BF16 = VNNI._replace(half_products=(("bf16", "llvm.x86.avx512bf16.dpbf16ps.512"),))
RVV = VectorUnit(4, 32, 256 * 1024)
RVV_256 = RVV._replace(lanes=8)


def neon(features: Collection[str]) -> VectorUnit:
    """Of an Arm core with those extensions."""

    def intrinsic(name: str, extension: str) -> str | None:
        return f"llvm.aarch64.neon.{name}" if extension in features else None

    halves: dict[Precision, str | None] = {
        "bf16": intrinsic("bfdot", "bf16"),
        "f16": intrinsic("fmlal", "fp16fml"),
    }
    return VectorUnit(
        lanes=4,
        registers=32,
        cache_bytes=256 * 1024,
        byte_product=intrinsic("sdot", "dotprod"),
        half_products=tuple((half, name) for half, name in halves.items() if name),
        byte_matrix_product=intrinsic("smmla", "i8mm"),
        bfloat_matrix_product=intrinsic("bfmmla", "bf16"),
        long_byte_product=("llvm.aarch64.neon.smull", "llvm.aarch64.neon.saddlp"),
        by_element=True,
    )

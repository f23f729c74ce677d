"""Fuses a pointwise convolution into the depthwise one that reads it."""

from netkiln.dialect import Op, Value, ops
from netkiln.pipelines.cpu.back_end import CpuBackEnd
from netkiln.pipelines.cpu.expansion import ExpansionKernel, buffered_lines
from netkiln.pipelines.cpu.memory import SCRATCH_BYTES
from netkiln.pipelines.cpu.selection.channelwise import is_depthwise
from netkiln.pipelines.cpu.selection.packing import pack
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.pipelines.fusion.selection import Convolution, is_pointwise, matrices_of
from netkiln.support import is_fixed, minimum
from netkiln.support.sizes import typical

_CACHED_BYTES = 256 * 1024  # a smaller image stays in L2 anyway
_MOST_VECTORS = 4
_LEAST_WIDTH = 12  # shorter lines do not fill the tiles
_LEAST_BAND = 14  # lines of input, since a few of them are computed twice
_LEAST_JOBS = 24


def _most_vectors(b: CpuBackEnd, depthwise: ops.Conv) -> int:
    per_vector = 4 * b.vectors.lanes * buffered_lines(depthwise.window) * depthwise.input.shape[2]
    return min(_MOST_VECTORS, (SCRATCH_BYTES - 8192) // per_vector)


def _expands_large_image(b: CpuBackEnd, first: Op, second: Op) -> bool:
    if not isinstance(first, Convolution) or not is_pointwise(first) or first.groups > 1:
        return False
    if not isinstance(second, ops.Conv) or not is_depthwise(second) or second.window.rank != 2:
        return False
    images, height, width, channels = second.input.shape
    if not is_fixed(
        width, second.window.axes[-1].before
    ):  # which the line buffer's size depends on
        return False
    size = 4 * (images if is_fixed(images) else 1) * typical(height) * width * channels
    is_large = size > _CACHED_BYTES and width >= _LEAST_WIDTH
    return is_large and _most_vectors(b, second) > 0


def expansion(
    b: CpuBackEnd,
    first: Convolution,
    between: Destination,
    second: ops.Conv,
    destination: Destination,
) -> Value:
    images, height, width, _ = second.input.shape
    most = _most_vectors(b, second)
    packed = pack(b, first, matrices_of(b, first), width, 0, most)
    tiling = packed.tiling
    wanted = ceil_div(_LEAST_JOBS, images * tiling.blocks.count)
    bands = minimum(wanted, ceil_div(height, _LEAST_BAND), second.infer().shape[1])
    return b.dispatch(
        ExpansionKernel(packed.dot, tiling.blocks, tiling.mr, second.window, images, bands),
        destination,
        first.multiply_adds + second.multiply_adds,
        between,
        input=b.view(first.input),
        filter=second.filter,
        **packed.operands,
    )


CpuBackEnd.selection.pairs.append((_expands_large_image, expansion))

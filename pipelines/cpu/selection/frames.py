"""First convolutions whose input is made from the bytes of a frame, as `images=` makes it."""

from typing import NamedTuple

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.pipelines.cpu.back_end import CpuBackEnd, selects
from netkiln.pipelines.cpu.frames import FrameKernel, rows_under_band
from netkiln.pipelines.cpu.memory import SCRATCH_BYTES
from netkiln.pipelines.cpu.selection.products import (
    FEW_CHANNELS,
    is_narrow,
    narrow_kernel,
    picked_channels,
)
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.support import Array, is_fixed

_MOST_CONVERTED_BYTES = 6 * SCRATCH_BYTES  # a band of a 4K frame


class _Frame(NamedTuple):
    """Stands for `pixels[..., picks] * scale + shift`."""

    pixels: Value
    picks: list[int]
    scale: Array
    shift: Array


def _per_channel(x: Value) -> Array | None:
    return np.ravel(x.constant) if x.constant is not None and x.size in (1, *x.shape[-1:]) else None


def _picked(x: Value) -> tuple[Value, list[int]]:
    picked = picked_channels(x)
    is_few = picked and is_fixed(picked[0].shape[-1]) and picked[0].shape[-1] <= FEW_CHANNELS
    return picked if picked and is_few else (x, list(range(x.shape[-1])))


def _frame_behind(x: Value) -> _Frame | None:
    match op := x.producer:
        case ops.Cast(input) if input.dtype == np.uint8:
            return _Frame(*_picked(input), np.ones(x.shape[-1]), np.zeros(x.shape[-1]))
        case ops.Mul(lhs, rhs) | ops.Add(lhs, rhs) if lhs.shape == x.shape:
            frame, numbers = _frame_behind(lhs), _per_channel(rhs)
            if frame is None or numbers is None or not np.isfinite(numbers).all():
                return None
            if isinstance(op, ops.Add):
                return frame._replace(shift=frame.shift + numbers)
            return frame._replace(scale=frame.scale * numbers, shift=frame.shift * numbers)
    return None


def _reads_frame(b: CpuBackEnd, op: ops.Conv) -> bool:
    if not is_narrow(b, op) or op.groups > 1 or op.input.rank != 4:
        return False
    _, height, width, channels = op.input.shape
    converted = 4 * rows_under_band(op.window) * width * channels
    fits = is_fixed(height, converted) and converted <= _MOST_CONVERTED_BYTES
    return fits and _frame_behind(op.input) is not None


@selects(ops.Conv, when=_reads_frame, benefit=3)
def from_frame(b: CpuBackEnd, op: ops.Conv, destination: Destination) -> Value:
    frame, (conv, operands) = _frame_behind(op.input), narrow_kernel(b, op)
    assert frame is not None
    numbers = tuple(frame.picks), tuple(frame.scale), tuple(frame.shift)
    images, height, width, depth = frame.pixels.shape
    kernel = FrameKernel(conv, images, op.infer().shape[1], width, *numbers)
    input = b.view(frame.pixels, (images, height, width * depth))
    return b.dispatch(kernel, destination, op.multiply_adds, input=input, **operands)


def encoded_by_lines(b: Builder, codes: Value, weights: Value) -> tuple[Value, Value]:
    """The operands of a first convolution in bytes, if its codes are computed from a frame.

    A few channels fill no vector, so the codes are computed a line at a time. They keep the frame's
    own channels, and the weights are reordered instead.
    """
    chain, source = list[ops.Elementwise](), codes
    while isinstance(op := source.producer, ops.Elementwise):
        source, *others = op.operands.values()
        if source.shape != codes.shape or any(_per_channel(x) is None for x in others):
            return codes, weights
        chain.append(op)
    pixels, picks = _picked(source)
    is_frame = any(isinstance(op, ops.Cast) for op in chain) and source.dtype == np.uint8
    if not is_frame or len(set(picks)) < len(picks) or not is_fixed(codes.shape[-2]):
        return codes, weights
    *leading, width, channels = pixels.shape
    # A channel that is not picked is encoded like the first, and its weights are 0.
    places = [picks.index(at) if at in picks else 0 for at in range(channels)]
    lines = b.reshape(pixels, (*leading, width * channels))

    def along_line(x: Value) -> Value:
        numbers = np.tile(np.resize(np.asarray(x.constant), len(picks))[places], width)
        return b.along(b.constant(numbers), -1, lines.rank) if x.rank else x

    for op in reversed(chain):
        first, *rest = op.operands
        lines = b.emit(
            op.replace(**{first: lines}, **{k: along_line(op.operands[k]) for k in rest})
        )
    is_picked = np.isin(range(channels), picks)[:, None]
    reordered = np.asarray(weights.constant)[..., places, :] * is_picked
    return b.reshape(lines, pixels.shape), b.constant(reordered)

"""The arguments that describe a window, in all their spellings."""

import enum

from netkiln.dialect import Value, Window
from netkiln.dialect.layout import channels_first, channels_last
from netkiln.dialect.window import WindowAxis
from netkiln.importers.caffe2.node import Node
from netkiln.support import Shape, maximum, require
from netkiln.support.sizes import indicator


class LegacyPad(enum.IntEnum):
    NOT_SET = 0
    VALID = 1
    SAME = 2
    CAFFE_POOLING = 3


def layout_of(node: Node, x: Value) -> str:
    require(3 <= x.rank <= 5, f"expected a batch of 1-D, 2-D or 3-D images, not {x}")
    return (channels_first if node.order == "NCHW" else channels_last)(x.rank - 2)


def image_of(node: Node, x: Value) -> Shape:
    return tuple(n for axis, n in zip(layout_of(node, x), x.shape, strict=True) if axis not in "NC")


def per_axis(node: Node, name: str, default: Shape, suffixes: str = "hw") -> Shape:
    """Reads `name`, or `name_h` and `name_w`, or the list `names`.

    Caffe2 ignores the suffixed arguments unless all of them are there.
    """
    values, spelled = node.ints(f"{name}s", []), [f"{name}_{suffix}" for suffix in suffixes]
    if node.has(name):
        values = (values + [node.int(name)] * len(suffixes))[: min(len(suffixes), len(default))]
    elif all(map(node.has, spelled)):
        values += map(node.int, spelled)
    require(
        len(values) in (0, len(default)),
        f"the input's rank calls for {len(default)} values in `{name}s`, not {len(values)}",
    )
    return tuple(values) or default


def legacy_pad(node: Node) -> LegacyPad:
    mode = node.int("legacy_pad", LegacyPad.NOT_SET)
    require(mode in list(LegacyPad), f"legacy_pad must be 0 to 3, not {mode}")
    return LegacyPad(mode)


def explicit_pads(node: Node, rank: int) -> tuple[Shape, Shape]:
    pads = per_axis(node, "pad", (0,) * 2 * rank, suffixes="tlbr")
    automatic = legacy_pad(node) in (LegacyPad.VALID, LegacyPad.SAME)
    require(not (automatic and any(pads)), "legacy_pad 1 and 2 exclude explicit padding")
    return pads[:rank], pads[rank:]


def window_of(node: Node, image: Shape, size: Shape | None = None) -> Window:
    """`size` is a convolution's, from its filter, and stands in for a missing `kernel`."""
    ones = (1,) * len(image)
    kernel = per_axis(node, "kernel", size or (0,) * len(image))
    require(min(kernel) > 0, "the argument `kernel` is missing, or not positive")
    steps = per_axis(node, "stride", ones), per_axis(node, "dilation", ones)
    window, mode = Window(kernel, *steps, *explicit_pads(node, len(image))), legacy_pad(node)
    if mode in (LegacyPad.NOT_SET, LegacyPad.VALID):
        return window
    require(not window.dilations, f"legacy_pad {mode} excludes dilation")
    rule = _same_padding if mode == LegacyPad.SAME else _caffe_padding
    before, after = zip(*map(rule, window.axes, image), strict=True)
    return Window(kernel, *steps, before, after)


def _same_padding(axis: WindowAxis, extent: int) -> tuple[int, int]:
    needed = axis.same_padding(extent)
    require(needed >= -1, "legacy_pad 2 would crop the image, as the stride exceeds the kernel")
    return maximum(needed, 0) // 2, (maximum(needed, 0) + 1) // 2


def _caffe_padding(axis: WindowAxis, extent: int) -> tuple[int, int]:
    """Rounds the number of windows up, but starts none in the padding."""
    last = -((axis.size - extent - 2 * axis.before) // axis.stride) * axis.stride
    last -= axis.stride * indicator(axis.before and last >= extent + axis.before)
    require(last >= 0, f"a kernel of {axis.size} does not fit in an image of {extent}")
    return axis.before, maximum(last + axis.size - extent - axis.before, 0)

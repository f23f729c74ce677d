"""Makes inputs take a camera's frames, and puts their preprocessing into the model."""

from collections.abc import Mapping

import numpy as np

from netkiln.dialect import Builder, Program, Value
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.interface import retype_argument, signature_of, update_function_type
from netkiln.support import TensorSpec, concerning, is_fixed, is_float, quoted, require
from netkiln.support.image import Image

_MOST_CHANNELS = 4  # by which channels are told from a height or a width


def layouts_of_frames(
    inputs: Mapping[str, TensorSpec], images: Mapping[str, Image], layouts: Mapping[str, str]
) -> dict[str, str]:
    """The inputs' layouts, with those that frames have."""
    for name in images:
        require(name in inputs, f"there is no input {name!r} to be an image, only {quoted(inputs)}")
    return {**layouts, **{name: _layout(name, inputs[name], layouts.get(name)) for name in images}}


def _layout(name: str, spec: TensorSpec, stated: str | None) -> str:
    require(
        len(spec.shape) in (3, 4) and is_float(spec.dtype),
        f"input {name!r} is {spec}, but an image is floats with three or four axes",
    )
    frames = "NHWC"[-len(spec.shape) :]
    require(
        stated is None or str(stated).partition(":")[0] == frames,
        f"input {name!r} is an image, whose frames are {frames} and cannot be {stated!r}",
    )
    if stated is not None:
        return stated
    is_first, is_last = (is_fixed(n) and n <= _MOST_CHANNELS for n in spec.shape[-3::2])
    if is_first != is_last:
        return f"{frames}:{frames if is_last else frames.replace('HWC', 'CHW')}"
    require(
        frames == "NHWC",  # which can be traced from a convolution
        f"cannot tell which axis of input {name!r} ({spec}) has the channels; "
        "give its layout as HWC:CHW or HWC:HWC",
    )
    return frames


def take_frames(program: Program, images: Mapping[str, Image]) -> None:
    """Those inputs must be channels-last already."""
    with program.editing() as b:
        for function in program.functions:
            for name, image in images.items():
                with concerning(f"the image {name!r}"), ir.Location.name(name):
                    _take_frame(b, function, name, image)
            update_function_type(function)


def _take_frame(b: Builder, function: func.FuncOp, name: str, image: Image) -> None:
    inputs = signature_of(function).inputs
    argument, (*pixels, channels) = function.arguments[list(inputs).index(name)], inputs[name].shape
    require(is_fixed(channels), "its number of channels must be fixed")
    picks, (scale, shift) = image.picks(channels), image.scale_and_shift(channels)
    frame = TensorSpec((*pixels, len(image.order or picks)), np.uint8)

    def prepared() -> ir.Value:
        x = Value(argument, b)
        if picks != list(range(frame.shape[-1])):
            x = b.gather(x, np.array(picks), -1)
        floats = b.cast(x, np.float32) * np.array(scale) + np.array(shift)
        return b.cast(floats, inputs[name].dtype).handle

    retype_argument(argument, frame, prepared)

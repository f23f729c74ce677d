"""The samples by which `netkiln quantize` calibrates."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from netkiln.support import Array, NetkilnError, TensorSpec, concerning, is_float, quoted, require
from netkiln.support.arrays import read_arrays
from netkiln.support.image import Image


def read_samples(
    path: Path, inputs: Mapping[str, TensorSpec], images: Mapping[str, Image]
) -> Iterator[dict[str, Array]]:
    require(
        images.keys() <= inputs.keys(),
        f"--image names {quoted(images)}, but the inputs are {quoted(inputs)}",
    )
    if path.is_dir():
        listed = (x for x in path.iterdir() if not x.name.startswith("."))
        files = sorted(x for x in listed if x.suffix.lower() in (".npz", ".npy"))
        require(files, f"{path} holds no .npz or .npy file")
        samples = [_by_name(file, inputs) for file in files]
    else:
        stacks = _by_name(path, inputs)
        counts = {x.shape[:1] for x in stacks.values()}
        require(
            len(counts) == 1 and () not in counts,
            f"{path}: the first axis of each array must count the samples",
        )
        samples = [
            dict(zip(stacks, row, strict=True)) for row in zip(*stacks.values(), strict=True)
        ]
    for sample in samples:
        with concerning(path):
            feeds = {k: _as_input(k, x, inputs[k], images.get(k)) for k, x in sample.items()}
        yield feeds


def _as_input(name: str, sample: Array, spec: TensorSpec, image: Image | None) -> Array:
    """A sample may be a frame. It may lack its input's first axis, which is then a batch of one."""
    if sample.dtype == np.uint8 and is_float(spec.dtype):
        if image is None:
            raise NetkilnError(
                f"the samples of {name!r} are bytes; if they are frames, give --image"
            )
        with concerning(f"the frame {sample.shape} for {name!r}, whose channels must come last"):
            floats = image.prepare(sample).astype(spec.dtype)
        is_last = spec.shape[-1:] == floats.shape[-1:]
        sample = floats if is_last else np.moveaxis(floats, -1, -3)
    return sample[None] if sample.ndim + 1 == len(spec.shape) else sample


def _by_name(file: Path, inputs: Mapping[str, TensorSpec]) -> dict[str, Array]:
    loaded = read_arrays(file)
    arrays = loaded if isinstance(loaded, dict) else {"arr_0": loaded}
    if list(arrays) == ["arr_0"] and len(inputs) == 1:
        return dict(zip(inputs, arrays.values(), strict=True))
    with concerning(file):
        require(
            arrays.keys() == inputs.keys(),
            f"the inputs are {quoted(inputs)}, but it holds {quoted(arrays)}",
        )
    return arrays

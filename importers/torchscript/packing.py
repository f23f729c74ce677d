"""The quantized tensors and packed weights in an archive, and how its convolutions get theirs."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from netkiln.importers.aten.quantization import PackedWeights, StoredCodes
from netkiln.importers.unavailable import Unavailable

_OWN_CLASS = r"__torch__\.torch\.(?:ao\.)?nn\.(?:intrinsic\.)?quantized\.[\w.]+"
_SETSTATE = rf"(?m)^  def __setstate__\(self: ({_OWN_CLASS}),\n(?:    .*\n)*"
_PREPACK = r"ops\.quantized\.(conv(_transpose)?([123])d_prepack)\("
_ATTRIBUTES = (
    "in_channels, out_channels, kernel_size, stride, padding, dilation, transposed, "
    "output_padding, groups, padding_mode, weight, bias, scale, zero_point, training"
)


def split_at_restorers(source: str) -> list[tuple[str, str]]:
    """Pieces of the source, each with the text of ours that is to follow it.

    PyTorch's quantized convolutions pack their weights in a `__setstate__`. That is cut out, and
    ours runs in its place.
    """
    pieces = []
    for definition in re.split(r"(?m)^(?=class )", source):
        method, prepack = re.search(_SETSTATE, definition), re.search(_PREPACK, definition)
        if method and prepack:
            restorer = _restorer(method[1], prepack[1], int(prepack[3]), bool(prepack[2]))
            pieces.append((definition[: method.start()], restorer))
        pieces.append((definition[method.end() :] if method and prepack else definition, ""))
    return pieces


def _restorer(owner: str, prepack: str, rank: int, is_transposed: bool) -> str:
    def listed(name: str) -> str:
        return f"[{', '.join(f'{name}[{axis}]' for axis in range(rank))}]"

    ints, kept = f"Tuple[{', '.join(['int'] * rank)}]", _ATTRIBUTES.split(", ")
    types = f"int, int, {ints}, {ints}, {ints}, {ints}, bool, {ints}, int, str, "
    types += "Tensor, Optional[Tensor], float, int, bool"
    extra = f"{listed('output_padding')}, " * is_transposed
    lines = (
        f"{_ATTRIBUTES} = state",
        *(f"self.{name} = {name}" for name in kept if name not in ("weight", "bias")),
        f'pads = {listed("padding")} if torch.eq(padding_mode, "zeros") else {[0] * rank}',
        f"self._packed_params = ops.quantized.{prepack}(weight, bias, {listed('stride')}, pads, "
        f"{extra}{listed('dilation')}, groups)",
        "return None",
    )
    header = f"  def __setstate__(self: {owner}, state: Tuple[{types}]) -> NoneType:\n"
    return header + "".join(f"    {line}\n" for line in lines)


def stored_codes(torch: Any, tensor: Any) -> StoredCodes | Unavailable:
    if tensor.dtype not in (torch.qint8, torch.quint8):
        return Unavailable(f"stored tensors of {tensor.dtype} are not supported")
    codes, shape = tensor.int_repr().numpy(), [1] * tensor.dim()
    if tensor.qscheme() == torch.per_tensor_affine:
        scales, zeros = np.array(tensor.q_scale()), np.array(tensor.q_zero_point())
    else:
        scales = tensor.q_per_channel_scales().numpy()
        zeros = tensor.q_per_channel_zero_points().numpy()
        shape[tensor.q_per_channel_axis()] = -1
    return StoredCodes(codes, scales.astype(np.float32).reshape(shape), zeros.reshape(shape))


def is_packed(item: Any) -> bool:
    return bool(item._type().qualified_name().startswith("__torch__.torch.classes.quantized."))


def packed_weights(item: Any, plain: Callable[[Any], Any]) -> PackedWeights | Unavailable:
    """These methods are PyTorch's own, in C++."""
    try:
        unpacked = plain(item.unpack())
    except RuntimeError as error:
        return Unavailable(f"PyTorch cannot unpack its weights: {str(error)[:200]}")
    weight, bias = unpacked if isinstance(unpacked, tuple) else (unpacked, None)
    if isinstance(weight, Unavailable):
        return weight
    if "stride" not in item._method_names():
        return PackedWeights(weight, bias)
    window = item.stride(), item.padding(), item.dilation(), item.output_padding()
    strides, padding, dilations, extra = map(tuple, window)
    return PackedWeights(weight, bias, strides, padding, dilations, extra, item.groups())

"""Tensor files."""

import math
import struct
from typing import NamedTuple

import numpy as np

from netkiln.dialect.blocks import Blocks
from netkiln.support import Array, NetkilnError, require
from netkiln.support.limits import check_tensor

_MAGIC = b"\x4e\xef"
_MOST_AXES = 8
# Magic, version, data length, rank, extents, bits, item type, and a first parameter.
_HEADER = struct.Struct(f"<2s2xII{_MOST_AXES}IIII72x")
_FLOAT, _UNSIGNED, _UNSIGNED_CODES, _SIGNED_CODES, _SIGNED, _BOOLEAN = range(6)
_KINDS = {_FLOAT: "f", _UNSIGNED: "u", _UNSIGNED_CODES: "u", _SIGNED_CODES: "i", _SIGNED: "i"}
_TRACT_VENDOR = 0x5452
# Blocks of 4-bit weights. A byte holds two neighbours, or as in GGML one from each half.
_Q4_0, _GGML_Q4_0 = (_TRACT_VENDOR << 16 | code for code in (0x2040, 0x3040))
_BLOCK = 32
_Q4_0_BLOCK = np.dtype([("scale", "<f2"), ("codes", "u1", _BLOCK // 2)])


class StoredTensor(NamedTuple):
    items: Array
    is_quantized: bool


class StoredBlocks(NamedTuple):
    rows: Blocks  # one for each entry of the first axis
    shape: list[int]


def decode_tensor(data: bytes) -> StoredTensor | StoredBlocks:
    require(data.startswith(_MAGIC), "it is no NNEF tensor file")
    require(len(data) >= _HEADER.size, "it is cut short")
    _, length, rank, *extents, bits, item_type, parameter = _HEADER.unpack_from(data)
    require(rank <= _MOST_AXES, f"its header has the rank {rank}")
    check_tensor(shape := extents[:rank])
    if item_type in (_Q4_0, _GGML_Q4_0):
        return StoredBlocks(_blocks(data[_HEADER.size :], shape, item_type), shape)
    if item_type == _UNSIGNED and parameter:  # how signed integers were marked before NNEF 1.0.3
        item_type = _SIGNED
    dtype, count = _item_dtype(item_type, bits), math.prod(shape)
    require(
        length == -(-count * bits // 8), f"its header gives {length} bytes for the shape {shape}"
    )
    require(len(data) >= _HEADER.size + length, "it is cut short")
    payload = np.frombuffer(data, np.uint8, length, _HEADER.size)
    if item_type == _BOOLEAN:
        items = (np.unpackbits(payload, count=count) if bits == 1 else payload) != 0
    else:
        items = payload.view(dtype)
    return StoredTensor(items.reshape(shape), item_type in (_UNSIGNED_CODES, _SIGNED_CODES))


def _blocks(payload: bytes, shape: list[int], item_type: int) -> Blocks:
    length = math.prod(shape[1:])
    require(length % _BLOCK == 0, f"rows of the shape {shape} are no whole blocks")
    count = math.prod(shape) // _BLOCK
    require(len(payload) >= count * _Q4_0_BLOCK.itemsize, "it is cut short")
    blocks = np.frombuffer(payload, _Q4_0_BLOCK, count)
    halves = blocks["codes"] & 15, blocks["codes"] >> 4
    codes = np.stack(halves, 1 if item_type == _GGML_Q4_0 else 2).reshape(shape[0], length)
    scales = blocks["scale"].reshape(shape[0], length // _BLOCK)
    return Blocks(codes, scales, None, axis=1, block=_BLOCK, bits=4)


def _item_dtype(item_type: int, bits: int) -> str:
    if item_type == _BOOLEAN and bits in (1, 8):
        return "u1"
    if item_type in _KINDS and bits in (8, 16, 32, 64) and (item_type, bits) != (_FLOAT, 8):
        return f"<{_KINDS[item_type]}{bits // 8}"
    if item_type >> 16 == _TRACT_VENDOR:
        raise NetkilnError(
            "it has an item type of tract's own; export the model with float, 8-bit or Q4_0 weights"
        )
    raise NetkilnError(f"items of type {item_type:#x} with {bits} bits are not supported")

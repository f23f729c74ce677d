"""Nested tensors, as far as `nn.TransformerEncoder` uses them."""

from dataclasses import dataclass
from typing import Any

from netkiln.dialect import Builder, Value
from netkiln.importers.aten.arguments import Ints
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.handlers.attention import KEY_PADDING_MASK
from netkiln.importers.aten.registry import call, handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.support import require


@dataclass(frozen=True, eq=False)
class _Nested:
    """Sequences of unequal length, as `nn.TransformerEncoder` makes of a padding mask."""

    padded: Tensor
    is_padding: Value


@handles("_nested_tensor_from_mask_left_aligned")
def is_left_aligned(b: Builder, x: Tensor, is_present: Value) -> bool:
    """Nesting checks it."""
    return True


@handles("_nested_tensor_from_mask")
def nest(b: Builder, x: Tensor, is_present: Value, checks: bool = True) -> _Nested:
    fits = x.rank == 3 and is_present.shape == x.shape[:2] and is_present.dtype == bool
    require(fits, f"the mask {is_present} does not fit {x}")
    preceded = b.slice(b.pad_axis(is_present, 1, 1, 0, True), 1, 0, x.shape[1])
    message = "nn.TransformerEncoder needs enable_nested_tensor=False unless padding comes last"
    return _Nested(x.copied(), ~b.check(is_present, preceded | ~is_present, message))


@handles("prim::is_nested")
def is_nested(b: Builder, x: _Nested) -> bool:
    return True


@handles("dim prim::device prim::dtype prim::requires_grad")
def nested_property(b: AtenBuilder, x: _Nested) -> Any:
    return call(b, b.operator, [x.padded])


@handles("_transformer_encoder_layer_fwd")
def nested_encoder_layer(b: AtenBuilder, x: _Nested, *settings: Any) -> _Nested:
    """The last two settings are for a mask, which a nested tensor cannot have."""
    mask = Tensor(x.is_padding), KEY_PADDING_MASK
    return _Nested(call(b, b.operator, [x.padded, *settings[:-2], *mask]), x.is_padding)


@handles("to_padded_tensor")
def unnest(b: Builder, x: _Nested, fill: float, shape: Ints) -> Value:
    require(tuple(shape) == x.padded.shape, f"cannot pad {x.padded} to {shape}")
    return b.select(b.unsqueeze(x.is_padding, 2), fill, x.padded.value)

"""Layers with weights."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from netkiln.dialect import Builder, Value, Window, ops
from netkiln.importers import compositions as c
from netkiln.importers.aten.images import PAD_MODES, on_batch, padded
from netkiln.importers.flexflow.handlers.activations import activated
from netkiln.importers.flexflow.node import Node, as_integers, as_pair
from netkiln.importers.flexflow.registry import handles
from netkiln.importers.flexflow.settings import how_to_set
from netkiln.importers.flexflow.weights import Shapes
from netkiln.support import Shape, is_float, require
from netkiln.support.errors import advising

_PADDING_WORDS: dict[object, Literal["same", "valid"]] = {("s", "a"): "same", ("v", "a"): "valid"}


def _tensors(b: Builder, node: Node, forms: Sequence[Shapes]) -> dict[str, Value]:
    """Weights take the input's type, as they take the module's in `load_state_dict`."""
    x = node.tensor()
    require(is_float(x.dtype), f"it needs floats, not {x}")
    arrays = node.module(forms)
    return {part: b.constant(array, x.dtype) for part, array in arrays.items()}


def _weight_and_bias(b: Builder, node: Node, shape: Shape, bias: int) -> tuple[Value, Value | None]:
    tensors = _tensors(b, node, [{"weight": shape} | ({"bias": shape[:1]} if bias else {})])
    return tensors["weight"], tensors.get("bias")


@handles("LINEAR", settings=("weight",))
def linear(b: Builder, node: Node) -> Value:
    x, (width, activation, has_bias) = node.tensor(), node.integers(3)
    weight, bias = _weight_and_bias(b, node, (width, *x.shape[-1:]), has_bias)
    return activated(b, c.linear(b, x, weight, bias), activation)


@handles("CONV2D", settings=("weight", "dilation", "padding", "padding_mode"))
def conv(b: Builder, node: Node) -> Value:
    return on_batch(b, node.tensor(), 2, partial(_convolve, b, node))


def _convolve(b: Builder, node: Node, x: Value) -> Value:
    fields = list(node.line.fields)
    if node.graph.form == "numeric" and len(fields) == 9:
        fields.insert(8, 1)  # it has no groups
    require(len(fields) == 10, f"it has {len(fields)} fields, not 10")
    filters, *geometry, activation, groups, has_bias = as_integers(fields[:5] + fields[7:])
    size, strides = tuple(geometry[:2]), tuple(geometry[2:])
    require(groups > 0 and x.shape[1] % groups == 0, f"{x} does not form {groups} groups")
    dilations = as_pair(node.assume("dilation", 1, in_doubt=size != (1, 1)))
    window = _padded(node, Window(size, strides, dilations), tuple(fields[5:7]))
    mode = node.choose("padding_mode", ("zeros", *PAD_MODES), in_doubt=window.is_padded)
    if mode in PAD_MODES:
        for axis, (before, after) in enumerate(window.padding[1:3], 2):
            x = c.pad_or_crop(b, x, axis, before, after, PAD_MODES[mode])
        window = window.unpadded()
    weight, bias = _weight_and_bias(b, node, (filters, x.shape[1] // groups, *size), has_bias)
    op = ops.Conv(
        x, weight, bias=bias, window=window, groups=groups, layout="NCHW", filter_layout="OIHW"
    )
    return activated(b, b.emit(op), activation)


def _padded(node: Node, window: Window, written: tuple[object, ...]) -> Window:
    """Exporters write a word's first two letters. Before the semicolon form, the second twice."""
    if written == ("a", "a"):
        node.demand("padding", "its padding was 'same' or 'valid', which are written alike", "same")
    height_is_lost = node.graph.form != "semicolon" and (window.size, written) != ((1, 1), (0, 0))
    padding = node.assume("padding", _PADDING_WORDS.get(written, written), in_doubt=height_is_lost)
    return padded(window, padding if isinstance(padding, str) else as_pair(padding))


def _affine_forms(shape: Shape) -> list[dict[str, Shape]]:
    return [{"weight": shape, "bias": shape}, {"weight": shape}, {}]


@handles("BATCH_NORM", settings=("weight", "epsilon", "track_running_stats"))
def batch_norm(b: Builder, node: Node) -> Value:
    x, epsilon = node.tensor(), node.assume("epsilon", 1e-5)
    require(x.rank >= 2, f"{x} has no channels")
    channels, tracked = x.shape[1:2], node.assume("track_running_stats", True, in_doubt=False)
    running = {"running_mean": channels, "running_var": channels} if tracked else {}
    untracked = how_to_set(node.line.name, "track_running_stats", False)
    with advising(f"For a module without running statistics, set {untracked}" * tracked):
        tensors = _tensors(b, node, [form | running for form in _affine_forms(channels)])
    gain = tensors.get("weight", b.constant([1], x.dtype))
    bias = tensors.get("bias", b.constant([0], x.dtype))
    if tracked:
        statistics = gain, bias, tensors["running_mean"], tensors["running_var"]
        return c.batch_norm(b, x, statistics, epsilon, 1)
    standard, _, _ = c.standardize(b, x, [0, *range(2, x.rank)], epsilon)
    return c.scale_and_shift(b, standard, gain, bias, 1)


@handles("LAYER_NORM", settings=("weight", "epsilon", "axis"))
def layer_norm(b: Builder, node: Node) -> Value:
    x = node.tensor()
    require(x.rank, f"{x} has no axis to normalize")
    if node.line.stem == "mul":
        return _rms_norm(b, node, x)
    endings = (x.shape[-count:] for count in range(1, x.rank + 1))
    tensors = _tensors(b, node, [form for shape in endings for form in _affine_forms(shape)])
    axes = tuple(range(-tensors["weight"].rank, 0)) if tensors else -1
    axes = as_integers(node.assume("axis", axes, in_doubt=not tensors))
    y, _, _ = c.standardize(b, x, axes, node.assume("epsilon", 1e-5))
    y = y * tensors["weight"] if "weight" in tensors else y
    return y + tensors["bias"] if "bias" in tensors else y


def _rms_norm(b: Builder, node: Node, x: Value) -> Value:
    """FlexFlow's path for Hugging Face models folds T5's norm into its last product."""
    why = "by its name this is T5's RMS norm, and the name of its weight is lost"
    node.demand("weight", why, "encoder.final_layer_norm")
    (weight,) = _tensors(b, node, [{"weight": x.shape[-1:]}]).values()
    return weight * (x / c.root_mean_square(b, x, [-1], node.assume("epsilon", 1e-6)))

"""Fills. A random one is drawn at compile time in an init net, and on each run in a predict net."""

import math

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.builder import NetBuilder
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles, handles_each
from netkiln.importers.caffe2.schema import numpy_dtype
from netkiln.importers.compositions import noise
from netkiln.importers.compositions.selection import measured_range
from netkiln.importers.unavailable import Unavailable
from netkiln.support import Array, Kind, Shape, TensorSpec, is_fixed, is_float, kind_of, require
from netkiln.support.limits import check_computed, check_tensor

_GIVEN_TYPES = {
    "GivenTensorFill": "FLOAT",
    "GivenTensorDoubleFill": "DOUBLE",
    "GivenTensorFp16Fill": "FLOAT16",
    "GivenTensorIntFill": "INT32",
    "GivenTensorInt16Fill": "INT16",
    "GivenTensorInt64Fill": "INT64",
    "GivenTensorBoolFill": "BOOL",
}


def fill_shape(node: Node) -> Shape:
    check_tensor(shape := _stated_shape(node))
    return shape


def _stated_shape(node: Node) -> Shape:
    if not node.input_count:
        return TensorSpec(node.ints("shape", [])).shape
    require(not node.ints("shape", []), "it takes either an input or the argument `shape`")
    shape = node.sizes(0) if node.flag("input_as_shape") else node.input(0).shape
    return TensorSpec([*shape, *node.ints("extra_shape", [])]).shape


def _computed_shape(node: Node) -> Shape:
    check_computed(*(shape := fill_shape(node)))
    return shape


def shaped(node: Node, values: Array) -> Array:
    shape = fill_shape(node)
    require(values.size == math.prod(shape), f"{values.size} values do not fill the shape {shape}")
    return values.reshape(shape)


@handles_each(_GIVEN_TYPES)
def given_tensor(data_type: str, b: Builder, node: Node) -> Value:
    generic = node.type == "GivenTensorFill"
    dtype = node.dtype("dtype", data_type) if generic else numpy_dtype(data_type)
    values = node.argument("values", "floats" if is_float(dtype) else "ints", [])
    return b.constant(shaped(node, np.asarray(values)), dtype)


@handles("GivenTensorByteStringToUInt8Fill")
def given_bytes(b: Builder, node: Node) -> Value:
    strings = node.argument("values", "strings")
    require(len(strings) == 1, "the argument `values` must be one string")
    return b.constant(shaped(node, np.frombuffer(strings[0], np.uint8)))


@handles("GivenTensorStringFill")
def given_strings(b: Builder, node: Node) -> Unavailable:
    return Unavailable("it holds strings")


@handles("Range")
def range_(b: Builder, node: Node) -> Value:
    """The inputs are the stop; the start and stop; or those and the step."""
    require(
        all(x.size == 1 for x in node.inputs()) and node.input_count <= 3, "expected 1 to 3 numbers"
    )
    if any(b.computed(x) is None for x in node.inputs()):
        return _measured_range(b, [b.reshape(x, []) for x in node.inputs()])
    given = [node.constant(position).ravel()[0] for position in range(node.input_count)]
    start, stop, step = (*([0, *given] if len(given) == 1 else given), 1)[:3]
    require(step and np.isfinite(given).all(), "the step must not be 0, and the bounds finite")
    dtype = node.input(0).dtype
    # Counting down in integers, Caffe2 leaves a partial last step out.
    whole = math.floor if kind_of(dtype) is Kind.SIGNED and step < 0 else math.ceil
    steps = c.counting(whole((stop - start) / step)).astype(dtype)
    return b.constant(steps * step + start, dtype)


def _measured_range(b: Builder, given: list[Value]) -> Value:
    zero, one = (b.constant(number, given[0].dtype) for number in (0, 1))
    start, stop, step = (*([zero, *given] if len(given) == 1 else given), one)[:3]
    if kind_of(step.dtype) is Kind.SIGNED:
        stop -= b.minimum(step + 1, 0)  # which leaves a partial last step down out
    return measured_range(b, start, stop, step)


@handles("ConstantFill")
def constant_fill(b: Builder, node: Node) -> Value:
    dtype = node.dtype("dtype", "INT64" if node.has("value", "i") else "FLOAT")
    if node.input_count == 2:
        value = b.cast(b.reshape(node.input(1), []), dtype)
    else:
        number = node.float("value", 0) if is_float(dtype) else node.int("value", 0)
        value = b.constant(np.asarray(number).astype(dtype))
    shape = _computed_shape(node)
    # A filled tensor is as much a weight as a given one, so the folder must see its contents.
    return (
        b.broadcast(value, shape)
        if value.constant is None or not is_fixed(*shape)
        else b.constant(np.broadcast_to(value.constant, shape))
    )


def generator(node: Node) -> np.random.Generator:
    """The same operator always draws the same values, wherever the net is cut."""
    return np.random.default_rng([node.operator.position, *node.operator.name.encode()])


def _uniform(b: NetBuilder, node: Node, low: Value | float, high: Value | float) -> Value:
    if not isinstance(low, Value) and not isinstance(high, Value):
        require(low <= high, f"the range {low} to {high} is empty")
    shape = _computed_shape(node)
    if b.is_initializing:
        draws = b.constant(generator(node).random(shape, np.float32), np.float32)
    else:
        draws = noise.uniform(b, noise.fresh_key(b), shape)
    return draws * (high - low) + low


def _gaussian(b: NetBuilder, node: Node, mean: float, deviation: float) -> Value:
    shape = _computed_shape(node)
    if b.is_initializing:
        draws = b.constant(generator(node).standard_normal(shape, np.float32), np.float32)
    else:
        draws = noise.gaussian(b, noise.fresh_key(b), shape)
    return draws * deviation + mean


@handles("UniformFill")
def uniform_fill(b: NetBuilder, node: Node) -> Value:
    if node.input_count == 3:
        return _uniform(b, node, node.input(1), node.input(2))
    return _uniform(b, node, node.float("min", 0), node.float("max", 1))


@handles("GaussianFill")
def gaussian_fill(b: NetBuilder, node: Node) -> Value:
    return _gaussian(b, node, node.float("mean", 0), node.float("std", 1))


@handles("XavierFill")
def xavier_fill(b: NetBuilder, node: Node) -> Value:
    bound = math.sqrt(3 / max(math.prod(fill_shape(node)[1:]), 1))
    return _uniform(b, node, -bound, bound)


@handles("MSRAFill")
def msra_fill(b: NetBuilder, node: Node) -> Value:
    shape = fill_shape(node)
    return _gaussian(b, node, 0, math.sqrt(2 / max(math.prod(shape[:1] + shape[2:]), 1)))

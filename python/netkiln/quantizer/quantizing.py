"""The steps of a quantization, in order."""

import math
from collections.abc import Iterable
from typing import Any

from netkiln.dialect import Builder, Program, Value, ops
from netkiln.pipelines import Options, Target
from netkiln.pipelines.passes.blocks import with_weights_on_the_right
from netkiln.pipelines.patterns import Patterns
from netkiln.pipelines.pipeline import STAGES, named_passes
from netkiln.quantizer.calibration import Calibration, calibrate
from netkiln.quantizer.headroom import FULL_BITS
from netkiln.quantizer.layers import Network
from netkiln.quantizer.rewriting import Scheme
from netkiln.quantizer.samples import Samples
from netkiln.quantizer.search import Outcome, Search
from netkiln.support import NetkilnError, require
from netkiln.support.progress import showing
from netkiln.support.quantization import FLOAT, INT8, Quantization, QuantizedLayer

DEFAULT_TOLERANCE = 0.1

_FACING: Patterns[Builder] = Patterns()


@_FACING.on(ops.Matmul)
def _weights_on_the_right(b: Builder, op: ops.Matmul) -> Value | None:
    return with_weights_on_the_right(b, op, lambda x: x.constant is not None)


def quantize(
    floats: Program, given: Iterable[Any] | None, bits: int | None, tolerance: float | None
) -> tuple[Program, Quantization]:
    """To int8, unless there are `bits` for the weights alone."""
    samples = None if given is None else Samples(given, floats)
    if tolerance is None:
        tolerance = math.inf if bits else DEFAULT_TOLERANCE
    with showing("finding the layers"):
        program = _prepared(floats)
    with program.editing() as b:
        network, *others = (Network(b, f, calibrated=not bits) for f in program.functions)
        require(
            network.layers,
            "it has no float32 convolution, matrix product or table that is large enough to "
            "quantize; it may be quantized already",
        )
        require(
            not samples or all(other.outline == network.outline for other in others),
            "its layers differ between the input shapes; load and quantize one shape at a time",
        )
        calibration = calibrate(program, network, samples) if samples and network.sources else None
        scheme = Scheme(program, bits or 8, calibration)
        forms = [
            INT8 if x.is_integer else f"{scheme.bits_of(x)}-bit weights" for x in network.layers
        ]
        nodes = [layer.node for layer in network.layers]
        usable = _calibrated_layers(network, calibration)
    if samples is None:
        with showing("rounding the weights"):
            layers = tuple(map(QuantizedLayer, nodes, forms, [None] * len(nodes)))
            return scheme.applied(), Quantization(layers, {}, 0, tolerance)
    require(
        usable,
        "on these samples, every layer's input is always zero, or else is huge or not finite",
    )
    outcome = (search := Search(scheme, network, usable, samples)).run(tolerance)
    _check(outcome, nodes, tolerance)
    for number, input_bits in outcome.plan.items():
        forms[number] += f" with {input_bits}-bit inputs" * (input_bits < FULL_BITS)
    costs = {n: math.inf for n in range(len(nodes)) if n not in usable} | search.costs
    layers = tuple(
        QuantizedLayer(nodes[n], forms[n] if n in outcome.plan else FLOAT, cost)
        for n, cost in costs.items()
    )
    return outcome.program, Quantization(layers, outcome.errors, len(samples.held_out), tolerance)


def _prepared(floats: Program) -> Program:
    """A copy with batch norms folded and channels last. Its caches are left to the compilation."""
    program, passes = floats.clone(), named_passes(Options(Target.named("cpu")))
    for name in STAGES["optimized"]:
        if name == "fuse":
            _FACING.apply_once(program)
        if name != "reserve-caches":
            passes[name](program)
    return program


def _calibrated_layers(network: Network, calibration: Calibration | None) -> set[int]:
    usable = set(range(len(network.layers)))
    for tensor, channels in network.channels.items():
        if calibration and not calibration.spans[channels].all():
            usable -= network.readers[tensor]
    return usable


def _check(outcome: Outcome, nodes: list[str], tolerance: float) -> None:
    if outcome.error <= tolerance:
        return
    (layer,), (output, error) = outcome.plan, max(outcome.errors.items(), key=lambda x: x[1])
    remedy = "Allow a larger tolerance"
    if error == math.inf:
        remedy = (
            "Its length changes, or which of its values are finite. Cut the model before it, or "
            "give an infinite tolerance and judge the result yourself"
        )
    raise NetkilnError(
        f"the tolerance of {tolerance:g} cannot be met: with only {nodes[layer]!r} quantized, "
        f"output {output!r} has an error of {error:.2g}. {remedy}"
    )

"""Watches the float model run, and chooses how each channel of each source is encoded."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netkiln.dialect import Program, Value
from netkiln.dialect.interface import set_outputs
from netkiln.quantizer.correlation import Correlations
from netkiln.quantizer.layers import Network
from netkiln.quantizer.ranges import Histograms, Moments
from netkiln.quantizer.samples import Runner, Samples
from netkiln.quantizer.smoothing import smoothing
from netkiln.support import Array
from netkiln.support.progress import counting


class InputCodes(NamedTuple):
    """How one tensor is encoded. The arrays are by channel."""

    scales: Array
    zero_point: int
    means: Array
    bits: int


@dataclass(frozen=True)
class Calibration:
    """By channel. Where the samples showed nothing but zeros, or no finite range, a span is 0."""

    spans: Array  # from the lowest code's value to the highest's
    origins: Array  # where 0 lies in the span, from 0 to 1
    means: Array
    pools: Array
    correlations: dict[int, Correlations]  # by layer

    def codes_of(self, channels: Array, bits: int) -> InputCodes:
        largest = 2**bits - 1
        scales = (self.spans[channels] / largest).astype(np.float32)
        zero_point = round(self.origins[channels[0]] * largest)
        return InputCodes(scales, zero_point, self.means[channels], bits)


def calibrate(program: Program, network: Network, samples: Samples) -> Calibration:
    probe = Runner(_returning_watched(program), samples, "compiling the float model")
    numbers, pools = samples.calibrating, _pools(network.joined)

    def observed(activity: str, tensors: list[Value]) -> Iterator[tuple[Value, Array]]:
        with counting(activity, probe.outputs(numbers), len(numbers)) as runs:
            for outputs in runs:
                pairs = zip(tensors, outputs.values(), strict=False)
                yield from ((tensor, array) for tensor, array in pairs if array.size)

    moments, factors = Moments(len(pools), len(numbers)), np.zeros(len(pools))
    with np.errstate(all="ignore"):
        for source, array in observed("finding ranges", network.sources):
            moments.observe(network.channels[source.handle], array)
        for pool in np.unique(pools):
            factors[pools == pool] = smoothing(network, moments, pools == pool)[pools == pool]
        histograms = Histograms(pools, factors, moments)
        correlations = dict(_correlations(network, moments.means, factors))
        for tensor, array in observed("choosing scales", _watched(network)):
            if network.is_source(tensor.handle):
                histograms.observe(network.channels[tensor.handle], array)
            for number in network.readers[tensor.handle] & correlations.keys():
                if network.layers[number].input.handle == tensor.handle:
                    correlations[number].observe(array)
    return Calibration(*histograms.encoding(), moments.means, pools, correlations)


def _correlations(
    network: Network, means: Array, factors: Array
) -> Iterator[tuple[int, Correlations]]:
    for number, layer in enumerate(network.layers):
        if layer.is_integer and factors[at := network.channels[layer.input.handle]].all():
            yield number, Correlations(layer, means[at], factors[at])


def _watched(network: Network) -> list[Value]:
    """The sources, and then the layers' other inputs."""
    inputs = (layer.input for layer in network.layers if layer.is_integer)
    return list({x.handle: x for x in (*network.sources, *inputs)}.values())


def _returning_watched(program: Program) -> Program:
    copy = program.clone()
    with copy.editing() as b:
        for function in copy.functions:
            watched = _watched(Network(b, function, calibrated=True))
            set_outputs(function, {str(at): x.handle for at, x in enumerate(watched)})
    copy.erase_unused_measures()
    return copy


def _pools(joined: list[Array]) -> Array:
    """For each channel, the least one that it is joined with."""
    pools = np.arange(max(channels.max() for channels in joined) + 1)
    for channels in joined:
        pools[np.isin(pools, pools[channels])] = pools[channels].min()
    return pools

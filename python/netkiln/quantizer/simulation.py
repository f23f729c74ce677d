"""One program that holds every layer in both forms, so that trying a choice takes no compiling."""

from collections.abc import Iterator, Sequence, Set

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.bindings import func
from netkiln.dialect.interface import add_input
from netkiln.quantizer.headroom import FULL_BITS
from netkiln.quantizer.layers import Network
from netkiln.quantizer.rewriting import Choice, Scheme
from netkiln.quantizer.samples import Arrays, Runner, Samples
from netkiln.support import TensorSpec


class Simulator:
    """Each set of layers that reads a tensor has a switch: an input that is ∞ if any is chosen,
    and otherwise -∞.
    """

    def __init__(
        self, scheme: Scheme, network: Network, layers: Set[int], samples: Samples
    ) -> None:
        sets = *(frozenset([x]) for x in layers), *(x & layers for x in network.readers.values())
        self._switches = {x: f"#switch{at}" for at, x in enumerate(dict.fromkeys(sets))}
        program = scheme.applied(dict.fromkeys(layers, FULL_BITS), self._add_switches)
        self._runner = Runner(program, samples, "compiling the layers in both forms")

    def outputs(self, chosen: Set[int], numbers: Sequence[int]) -> Iterator[Arrays]:
        settings = {
            name: np.array(np.inf if x & chosen else -np.inf, np.float32)
            for x, name in self._switches.items()
        }
        return self._runner.outputs(numbers, settings)

    def _add_switches(self, b: Builder, function: func.FuncOp) -> Choice:
        inputs = {
            x: add_input(function, name, TensorSpec(())) for x, name in self._switches.items()
        }

        def choose(layers: frozenset[int], quantized: Value, floats: Value) -> Value:
            """Unlike a selection, this joins a kernel's epilogue."""
            switch = Value(inputs[layers], b)
            return b.maximum(b.minimum(floats, -switch), b.minimum(quantized, switch))

        return choose

"""Measures a scheme, and leaves in float the fewest layers with which it meets a tolerance."""

import bisect
from collections.abc import Iterable, Set
from typing import NamedTuple

from netkiln.dialect import Program
from netkiln.quantizer.errors import output_errors
from netkiln.quantizer.headroom import FULL_BITS, input_bits
from netkiln.quantizer.layers import Network
from netkiln.quantizer.rewriting import Plan, Scheme
from netkiln.quantizer.samples import Runner, Samples
from netkiln.quantizer.simulation import Simulator
from netkiln.support.progress import counting, showing

_FEW_TRIALS, _MANY_TRIALS = 4, 16  # samples for a layer's cost: to report it, and to choose by it
_HEADROOM_GROWTH = 2  # the most by which narrower inputs may multiply the error
_HEADROOM_AIM, _HEADROOM_TRIES = 0.8, 2


class Outcome(NamedTuple):
    program: Program
    plan: Plan
    errors: dict[str, float]

    @property
    def error(self) -> float:
        return max(self.errors.values())


class Search:
    def __init__(
        self, scheme: Scheme, network: Network, layers: Set[int], samples: Samples
    ) -> None:
        self._scheme, self._layers, self._samples = scheme, layers, samples
        self._network = network
        self._simulator = Simulator(scheme, network, layers, samples)
        self._expected = list(self._simulator.outputs(set(), samples.held_out))
        self.costs: dict[int, float] = {}  # the highest first

    def run(self, tolerance: float) -> Outcome:
        """If no choice is within the tolerance, the outcome is that of the cheapest layer alone."""
        error = self._error(self._layers)
        self._find_costs(_FEW_TRIALS if error <= tolerance else _MANY_TRIALS)
        chosen = list(self.costs)
        if error > tolerance:
            with showing("choosing the layers that stay in float"):
                error = self._error(chosen := self._most_layers(tolerance))
        if faster := self._with_headroom(chosen, error, min(error * _HEADROOM_GROWTH, tolerance)):
            return faster
        # Kernels that are fused otherwise round a little differently from the simulator's.
        while (outcome := self._measured(dict.fromkeys(chosen, FULL_BITS))).error > tolerance:
            if not (chosen := chosen[1:]):
                break
        return outcome

    def _with_headroom(self, chosen: list[int], error: float, allowed: float) -> Outcome | None:
        """Narrower inputs may raise the error to `allowed`. Their noise can only be estimated."""
        costs = {layer: self.costs[layer] for layer in chosen}
        room = budget = allowed**2 - error**2
        for _ in range(_HEADROOM_TRIES):
            if not (narrow := input_bits(self._network.layers, costs, budget * _HEADROOM_AIM)):
                return None
            outcome = self._measured(dict.fromkeys(chosen, FULL_BITS) | narrow)
            if outcome.error <= allowed:
                return outcome
            budget *= room / (outcome.error**2 - error**2) * _HEADROOM_AIM
        return None

    def _measured(self, plan: Plan) -> Outcome:
        with showing("rounding the weights"):
            program = self._scheme.applied(plan)
        runner = Runner(program, self._samples, "compiling the quantized model")
        errors = output_errors(runner.outputs(self._samples.held_out), self._expected)
        return Outcome(program, plan, errors)

    def _find_costs(self, trials: int) -> None:
        numbers = self._samples.calibrating
        numbers = numbers[:: max(len(numbers) // trials, 1)][:trials]
        expected, costs = list(self._simulator.outputs(set(), numbers)), {}
        with counting("measuring each layer", sorted(self._layers), len(self._layers)) as layers:
            for layer in layers:
                errors = output_errors(self._simulator.outputs({layer}, numbers), expected)
                costs[layer] = max(errors.values())
        self.costs = dict(sorted(costs.items(), key=lambda entry: -entry[1]))

    def _most_layers(self, tolerance: float) -> list[int]:
        """The costliest first. Squared errors about add up, so the costliest must go."""
        ranked = list(self.costs)

        def suffices(dropped: int) -> bool:
            return self._error(ranked[dropped:]) <= tolerance

        dropped = bisect.bisect_left(range(len(ranked) - 1), True, 1, key=suffices)
        chosen = ranked[min(dropped, len(ranked) - 1) :]
        # A layer may still fit, if it harms another output than the worst, or shares its input.
        for layer in reversed(ranked[: dropped - 1]):
            if self.costs[layer] <= tolerance and self._error([layer, *chosen]) <= tolerance:
                chosen.insert(0, layer)
        return chosen

    def _error(self, chosen: Iterable[int]) -> float:
        outputs = self._simulator.outputs({*chosen}, self._samples.held_out)
        return max(output_errors(outputs, self._expected).values())

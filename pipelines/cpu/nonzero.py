"""The positions of a mask's true elements."""

from dataclasses import dataclass

from netkiln.pipelines.cpu.functions import combine_lanes
from netkiln.pipelines.cpu.memory import Buffer, vectors
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.emit.control_flow import loop, when
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import I64, Index, index
from netkiln.support import minimum


@dataclass(frozen=True)
class NonzeroKernel(Kernel):
    """for each vector of the mask that is not all zeros:
        for each of its elements:  store the position, and move on if the element is true
    fill what is left with the last position

    The stores take no branch on an element, which a processor could not predict.
    """

    count: int
    width: int

    name = "nonzero"

    @property
    def jobs(self) -> Grid:
        return (minimum(self.count, 1),)

    def emit(self, _: Index, *, mask: Buffer, output: Output) -> None:
        positions, length, found = output.destination_of(0), mask.shape[0], [index(0)]
        for first, lanes in vectors(length, self.width, carrying=found):
            is_any = combine_lanes("or", mask[first].load(lanes)).compare("ne", 0)
            with when(is_any, carrying=found):
                for lane in loop(lanes.used, carrying=found):
                    with when(has_room := found[0] < self.count):
                        (positions + found[0]).set_element(index(first + lane).convert(I64))
                    is_true = mask[first + lane].element().compare("ne", 0) & has_room
                    found[0] += is_true.convert(I64).convert(None)
        for at in loop(self.count, start=found[0]):
            (positions + at).set_element(index(length - 1).convert(I64))

"""Where a kernel's vectors go: through its epilogue, into rows of channels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from netkiln.pipelines.cpu.memory import CACHE_LINE, Buffer, Lanes, Pointer
from netkiln.pipelines.emit.epilogue import Epilogue
from netkiln.pipelines.emit.register import Index, Register


@dataclass(frozen=True)
class Output:
    """A kernel's result as rows of channels, behind its epilogue."""

    epilogue: Epilogue
    operands: Sequence[Buffer]
    destination_of: Callable[[Index], Pointer]

    def __getitem__(self, row: Index) -> "OutputRow":
        return OutputRow(self, [x.row(row) for x in self.operands], self.destination_of(row))

    def without_bias(self) -> tuple["Output", Pointer | None]:
        """If the epilogue starts by adding a vector to each row, the sums can start from it."""
        if split := self.epilogue.without_first_addend():
            rest, bias = split[0], self.operands[split[1]]
            if bias.strides[-1] and not any(bias.strides[:-1]):
                return replace(self, epilogue=rest), bias.start
        return self, None


@dataclass(frozen=True)
class OutputRow:
    output: Output
    operands: Sequence[Pointer]
    destination: Pointer

    def prefetch(self, channel: Index, count: int) -> None:
        pairs = zip(self.operands, self.output.operands, strict=True)
        streamed = [pointer for pointer, buffer in pairs if all(buffer.strides)]
        for pointer in (*streamed, self.destination):
            for line in range(0, count, CACHE_LINE // pointer.dtype.itemsize):
                (pointer + channel + line).prefetch()

    def store(self, channel: Index, lanes: Lanes, computed: Register | None) -> None:
        def read(operand: int) -> Register:
            if self.output.operands[operand].strides[-1]:
                return (self.operands[operand] + channel).load(lanes)
            return self.operands[operand].element().splat(lanes.width)

        result = self.output.epilogue.apply(computed, read, lanes.width)
        (self.destination + channel).store(lanes, result)

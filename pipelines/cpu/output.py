"""Where a kernel's vectors go: through its epilogue, into rows of channels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from netkiln.dialect.bindings import vector
from netkiln.pipelines.cpu.memory import CACHE_LINE, Buffer, Lanes, Pointer
from netkiln.pipelines.emit.epilogue import Epilogue
from netkiln.pipelines.emit.register import Index, Register
from netkiln.support import Shape


@dataclass(frozen=True)
class Output:
    """A kernel's result as rows of channels, behind its epilogue."""

    epilogue: Epilogue
    operands: Sequence[Buffer]
    destination_of: Callable[[Index], Pointer]

    def __getitem__(self, row: Index) -> "OutputRow":
        return OutputRow(self, [x.row(row) for x in self.operands], self.destination_of(row))

    def laid_out(self, shape: Shape, strides: Shape) -> Buffer:
        """For a kernel that has no epilogue, and finds its results' places by itself."""
        return Buffer(self.destination_of(0), shape, strides)

    def finished(
        self, rows: Sequence["OutputRow"], channel: Index, lanes: Lanes, computed: Register | None
    ) -> list[Register]:
        """The epilogue's results for several rows, whose `computed` vectors are joined.

        Their instructions then alternate. A processor looks too little ahead to overlap one long
        chain of them with the next.
        """

        def read(operand: int) -> Register:
            return joined([row.read(operand, channel, lanes) for row in rows])

        result = self.epilogue.apply(computed, read, lanes.width * len(rows))
        if len(rows) == 1:
            return [result]
        parts = (range(at * lanes.width, (at + 1) * lanes.width) for at in range(len(rows)))
        return [
            Register(vector.shuffle(result.handle, result.handle, x), result.dtype) for x in parts
        ]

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
        (result,) = self.output.finished([self], channel, lanes, computed)
        (self.destination + channel).store(lanes, result)

    def read(self, operand: int, channel: Index, lanes: Lanes) -> Register:
        if self.output.operands[operand].strides[-1]:
            return (self.operands[operand] + channel).load(lanes)
        return self.operands[operand].element().splat(lanes.width)


def joined(parts: Sequence[Register]) -> Register:
    """One long vector, which LLVM keeps in as many registers."""
    if len(parts) == 1:
        return parts[0]
    halves = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
    length = sum(half.handle.type.shape[0] for half in halves)
    return Register(vector.shuffle(*(x.handle for x in halves), range(length)), parts[0].dtype)

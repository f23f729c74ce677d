"""Where a thread's results go: through the epilogue, into rows of channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from netkiln.pipelines.emit.control_flow import when
from netkiln.pipelines.emit.epilogue import Epilogue
from netkiln.pipelines.emit.register import Index, Register
from netkiln.pipelines.gpu.memory import Buffer


class Run(NamedTuple):
    """Results for neighbouring channels. The place must exist even if they are not wanted."""

    row: Index
    channel: Index
    computed: Sequence[Register | None]
    is_wanted: Register | None = None  # None if they always are


@dataclass(frozen=True)
class Output:
    epilogue: Epilogue
    operands: Sequence[Buffer]
    result: Buffer

    def store(self, *runs: Run) -> None:
        """All the loads come first, so that a thread waits for them only once."""
        loaded = [
            [x.load(x.in_row(run.row, run.channel), len(run.computed)) for x in self.operands]
            for run in runs
        ]
        for run, operands in zip(runs, loaded, strict=True):
            results = [
                self.epilogue.apply(computed, elements.__getitem__)
                for computed, *elements in zip(run.computed, *operands, strict=True)
            ]
            with when(run.is_wanted):
                self.result.store(self.result.in_row(run.row, run.channel), results)

    def store_element(self, number: Index, computed: Register, is_wanted: Register | None) -> None:
        """Elements are numbered in row-major order."""
        channels = self.result.shape[-1]
        self.store(Run(number // channels, number % channels, [computed], is_wanted))

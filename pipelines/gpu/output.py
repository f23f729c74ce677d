"""Where a thread's results go: through the epilogue, into rows of channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from netkiln.pipelines.control_flow import when
from netkiln.pipelines.emit.epilogue import Epilogue
from netkiln.pipelines.gpu.memory import Buffer
from netkiln.pipelines.scalar import Index, Scalar


class Run(NamedTuple):
    """Results for neighbouring channels. The place must exist even if they are not wanted."""

    row: Index
    channel: Index
    computed: Sequence[Scalar | None]
    is_wanted: Scalar | None = None  # None if they always are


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

    def store_element(self, number: Index, computed: Scalar, is_wanted: Scalar | None) -> None:
        """Elements are numbered in row-major order."""
        channels = self.result.shape[-1]
        self.store(Run(number // channels, number % channels, [computed], is_wanted))

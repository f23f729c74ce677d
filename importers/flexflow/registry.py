"""Which function imports each operator."""

from dataclasses import dataclass

from netkiln.importers.flexflow.settings import KINDS
from netkiln.importers.registry import Handler, Registry


@dataclass(frozen=True)
class FxHandler(Handler):
    """`emit` takes a builder and a node, and gives a datum."""

    inputs: int | None = 1  # None for any number
    settings: tuple[str, ...] = ()  # what an override may set
    # Other functions that FlexFlow, matching by substring, writes as this operator.
    impostors: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        assert KINDS.keys() >= set(self.settings)


HANDLERS = Registry(FxHandler)
handles = HANDLERS.handles

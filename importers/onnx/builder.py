"""What a handler builds with."""

from netkiln._errors import NetkilnError
from netkiln._specs import Array
from netkiln.dialect import Value
from netkiln.importers.guards import GuardedBuilder


class OnnxBuilder(GuardedBuilder):
    # Of the node in progress.
    operator: str
    opset: int
    result_count: int

    def known(self, value: Value, what: str) -> Array:
        if (array := self.computed(value)) is None:
            raise NetkilnError(f"its {what} must be known at compile time, but depends on an input")
        return array

"""Which function imports each operator."""

from dataclasses import dataclass

from netkiln.importers.registry import Handler, Registry


@dataclass(frozen=True)
class Caffe2Handler(Handler):
    """`emit` takes a builder and a node. It gives a blob, or several by position or by name."""

    side_outputs: bool = False  # whether outputs after the first are bookkeeping


HANDLERS = Registry(Caffe2Handler)
handles, handles_each = HANDLERS.handles, HANDLERS.handles_each

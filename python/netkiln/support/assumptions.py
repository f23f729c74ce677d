"""What an importer had to assume."""

from typing import NamedTuple


class Assumption(NamedTuple):
    """A setting that a model's file leaves out. `overrides={node: {setting: ...}}` changes it."""

    node: str
    setting: str
    value: object

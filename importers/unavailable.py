"""What stands for a result that netkiln does not compute."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Unavailable:
    """It is refused only if something reads it."""

    reason: str

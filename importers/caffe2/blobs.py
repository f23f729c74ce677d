"""What a name in the workspace can stand for."""

from dataclasses import dataclass
from typing import TypeAlias

from netkiln._errors import NetkilnError
from netkiln.dialect import Value


@dataclass(frozen=True)
class Unavailable:
    """A blob that netkiln does not compute. That is an error only if something needs it."""

    reason: str


Blob: TypeAlias = Value | Unavailable


def plain(blob: Blob, name: str) -> Value:
    if isinstance(blob, Unavailable):
        raise NetkilnError(f"the blob {name!r} is not available: {blob.reason}")
    return blob

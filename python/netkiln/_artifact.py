"""A compiled model, and the record inside it that says how to call it."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

from netkiln._errors import NetkilnError, require
from netkiln._files import PathLike, replacing
from netkiln._signature import Signature
from netkiln._specs import TensorSpec

FORMAT_VERSION = 1
ENTRY_POINT = "main"
REFLECTION_KEY = "netkiln"
INVALID_INPUT = (
    "invalid input <{}> for this model"  # how a failed check in an artifact words itself
)


@dataclass(frozen=True)
class Artifact:
    """The result of `Model.compile`: an IREE module that `Session` runs."""

    _vmfb: bytes = field(repr=False)

    def save(self, path: PathLike) -> None:
        """Writes the `.vmfb`. A failure leaves whatever was at `path` untouched."""
        with replacing(path) as file:
            file.write(self._vmfb)


@dataclass(frozen=True)
class Record:
    """Stored as JSON in the entry point's reflection attributes; docs/api.md has the format."""

    iree_version: str
    target: str
    architecture: str
    cpu_features: tuple[str, ...]
    signature: Signature

    def to_json(self) -> str:
        return json.dumps(
            {
                "format_version": FORMAT_VERSION,
                "iree_version": self.iree_version,
                "target": self.target,
                "architecture": self.architecture,
                "cpu_features": self.cpu_features,
                "inputs": _tensor_list(self.signature.inputs),
                "outputs": _tensor_list(self.signature.outputs),
                "trimmed": self.signature.trimmed,
            }
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            fields = json.loads(text)
            version = fields["format_version"]
            require(
                version == FORMAT_VERSION,
                f"it has format version {version}, and this netkiln reads {FORMAT_VERSION}; "
                "upgrade netkiln",
            )
            return cls(
                fields["iree_version"],
                fields["target"],
                fields["architecture"],
                tuple(fields["cpu_features"]),
                Signature(
                    _tensor_dict(fields["inputs"]),
                    _tensor_dict(fields["outputs"]),
                    tuple(fields["trimmed"]),
                ),
            )
        except (ValueError, KeyError, TypeError) as error:
            raise NetkilnError("its netkiln record is damaged; compile it again") from error


def _tensor_list(specs: dict[str, TensorSpec]) -> list[dict[str, Any]]:
    return [
        {"name": name, "shape": spec.shape, "dtype": spec.dtype.name}
        for name, spec in specs.items()
    ]


def _tensor_dict(entries: list[dict[str, Any]]) -> dict[str, TensorSpec]:
    return {entry["name"]: TensorSpec(entry["shape"], entry["dtype"]) for entry in entries}

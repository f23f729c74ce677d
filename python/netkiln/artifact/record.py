"""The record inside an artifact, which says where it runs and how to call it."""

import json
from dataclasses import dataclass
from itertools import starmap
from typing import Any, Literal, Self, TypeAlias

from netkiln.artifact.contents import Contents
from netkiln.artifact.signature import Signature, TiedState
from netkiln.support import NetkilnError, TensorSpec, require
from netkiln.support.requirements import Requirement, parsed, written

Device: TypeAlias = Literal["cpu", "vulkan", "cuda"]

FORMAT_VERSION = 3
REFLECTION_KEY = "netkiln"
SET_SEED = "seed"  # the function that restarts the random numbers of a model that draws any
DEFAULT_SEED = 0
LONG_LOOPS = "loops-of-65535-steps"  # a feature that lavapipe lacks: it cuts them short
MOST_SHORT_STEPS = 65_535
LIMIT_MEASURES = "limit_measures"  # the function that takes the largest size that a run may measure
SPARE_BYTES = 4  # that an input's buffer must have after its end on Vulkan
LOCAL_MEMORY = 1024 * 1024  # of each of IREE's workers, for the kernels' scratch buffers
# IREE's default is the size of a cache, which is 0 where Linux lists none, as on a Raspberry Pi.
LOCAL_MEMORY_FLAG = f"--task_worker_local_memory={LOCAL_MEMORY}"
_OPENING = b'{"format_version": '


@dataclass(frozen=True)
class Record:
    """Stored as JSON in the reflection attributes of `main`; docs/api.md has the format."""

    iree_version: str
    target: str
    device: Device
    architecture: str
    features: tuple[str, ...]
    entry_points: dict[str, Signature]
    external_weights: str | None  # the fingerprint of the archive
    is_small: bool  # so that waking threads would take longer than they save
    # Earlier formats lack some of these, and the defaults are what is safe to assume of them.
    weights_checksum: int | None = None  # the archive's CRC-32
    has_state: bool = True
    loop_steps: tuple[str, ...] = ()  # of Vulkan's threads, where symbols decide them
    keeps_inputs: bool = True  # as state, without a copy
    working_bytes: int | None = None  # of a run, beside the artifact's own
    is_bounded: bool = False  # or else larger sizes take more
    format_version: int = FORMAT_VERSION

    @property
    def is_static(self) -> bool:
        """Whether it has neither state nor symbols, so that a call is like the one before."""
        return not self.has_state and not any(s.symbols for s in self.entry_points.values())

    @property
    def may_be_graph(self) -> bool:
        """Whether a staged twin's commands, if it has twins, are a CUDA graph."""
        return self.device == "cuda" and self.is_static

    def to_json(self) -> str:
        entry_points = [
            {
                "function": function,
                "inputs": list(starmap(_tensor, signature.inputs.items())),
                "outputs": list(starmap(_tensor, signature.outputs.items())),
                "trimmed": signature.trimmed,
                "requirements": [
                    [written(r.lhs), r.relation, written(r.rhs), r.reason]
                    for r in signature.requirements
                ],
                "state": [
                    _tensor(state.name, state.type, next_shape=[*map(written, state.next_shape)])
                    for state in signature.state
                ],
            }
            for function, signature in self.entry_points.items()
        ]
        return json.dumps(
            {"format_version": FORMAT_VERSION} | vars(self) | {"entry_points": entry_points}
        )

    @classmethod
    def find_in(cls, vmfb: Contents) -> Self:
        """Does without IREE, which cannot open another release's module to say whose it is."""
        start = vmfb.find(_OPENING, 0)
        require(start >= 0, "it was not compiled by netkiln")
        try:
            fields = json.loads(vmfb[start : vmfb.find(b"\0", start)])
            version = fields["format_version"]
            require(
                version in range(1, FORMAT_VERSION + 1),
                f"it has format version {version}, and this netkiln reads up to "
                f"{FORMAT_VERSION}; upgrade netkiln",
            )
            entry_points = {
                entry["function"]: _signature(entry) for entry in fields["entry_points"]
            }
            lists = {key: tuple(fields.get(key, ())) for key in ("features", "loop_steps")}
            return cls(**fields | {"entry_points": entry_points} | lists)
        except (ValueError, KeyError, TypeError) as error:
            raise NetkilnError("its netkiln record is damaged; compile it again") from error


def _tensor(name: str, spec: TensorSpec, **more: object) -> dict[str, Any]:
    return {"name": name, "shape": list(map(written, spec.shape)), "dtype": spec.dtype.name, **more}


def _spec(tensor: dict[str, Any]) -> TensorSpec:
    return TensorSpec(map(parsed, tensor["shape"]), tensor["dtype"])


def _signature(entry: dict[str, Any]) -> Signature:
    """Formats 1 and 2 have neither requirements nor tied state."""
    inputs, outputs = ({x["name"]: _spec(x) for x in entry[role]} for role in ("inputs", "outputs"))
    requirements = (
        Requirement(parsed(lhs), relation, parsed(rhs), reason)
        for lhs, relation, rhs, reason in entry.get("requirements", ())
    )
    state = (
        TiedState(x["name"], _spec(x), tuple(map(parsed, x["next_shape"])))
        for x in entry.get("state", ())
    )
    return Signature(inputs, outputs, tuple(requirements), tuple(state), tuple(entry["trimmed"]))

"""How IREE's own `iree-run-module` runs an artifact."""

from pathlib import Path

from netkiln.artifact.parameters import SCOPE, archive_beside
from netkiln.artifact.record import LOCAL_MEMORY_FLAG, Record


def stock_arguments(artifact: Path, record: Record, function: str, arrays: Path) -> list[str]:
    """The inputs and results are numbered .npy files in the folder `arrays`."""
    results = range(len(record.entry_points[function].result_specs))
    outputs = (f"--output=@{arrays / f'output{n}.npy'}" for n in results)
    return [*input_arguments(artifact, record, function, arrays), *outputs]


def input_arguments(
    artifact: Path, record: Record, function: str, arrays: Path, device: str | None = None
) -> list[str]:
    signature, archive = record.entry_points[function], archive_beside(artifact)
    default = "local-task" if record.device == "cpu" else record.device
    return [
        f"--device={device or default}",
        *[LOCAL_MEMORY_FLAG] * (record.device == "cpu"),
        f"--module={artifact}",
        *([] if record.external_weights is None else [f"--parameters={SCOPE}={archive}"]),
        f"--function={function}",
        *(f"--input=@{arrays / f'input{n}.npy'}" for n in range(len(signature.inputs))),
    ]

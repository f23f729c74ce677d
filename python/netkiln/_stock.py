"""How IREE's own `iree-run-module` runs an artifact."""

from pathlib import Path

from netkiln._parameters import SCOPE, archive_beside
from netkiln._record import Record


def stock_arguments(artifact: Path, record: Record, function: str, arrays: Path) -> list[str]:
    """The inputs and results are numbered .npy files in the folder `arrays`."""
    signature, archive = record.entry_points[function], archive_beside(artifact)
    return [
        f"--device={'local-task' if record.device == 'cpu' else record.device}",
        f"--module={artifact}",
        *([] if record.external_weights is None else [f"--parameters={SCOPE}={archive}"]),
        f"--function={function}",
        *(f"--input=@{arrays / f'input{n}.npy'}" for n in range(len(signature.inputs))),
        *(f"--output=@{arrays / f'output{n}.npy'}" for n in range(len(signature.result_specs))),
    ]

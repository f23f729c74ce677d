"""`netkiln wheel`."""

from pathlib import Path
from typing import Annotated

import typer

from netkiln.support.installation import require_compiler

app = typer.Typer()


@app.command(epilog="Example: netkiln wheel -o board")
def wheel(
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FOLDER", help="Made if it does not exist.")
    ],
) -> None:
    """Writes a wheel for a device, which runs artifacts without the compiler."""
    require_compiler("`netkiln wheel`")
    from netkiln.api.runtime_wheel import write_runtime_wheel

    print(write_runtime_wheel(out))

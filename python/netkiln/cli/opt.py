"""`netkiln-opt`: runs passes on a file of kiln IR."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from netkiln.dialect import Program, verify
from netkiln.dialect.irdl import irdl_definition
from netkiln.pipelines import Options, Target, named_passes
from netkiln.support import NetkilnError, concerning, quoted, require
from netkiln.support.files import decode_text, read_bytes

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(epilog="Example: netkiln-opt net.mlir --pass fuse --pass assign-layouts")
def optimize(
    file: Annotated[Path, typer.Argument(help="A .mlir file, or - for standard input.")] = Path(
        "-"
    ),
    passes: Annotated[
        list[str] | None, typer.Option("--pass", help="A pass to run; may be repeated.")
    ] = None,
    target: Annotated[str, typer.Option(help="The target of the passes that need one.")] = "cpu",
    split_input_file: Annotated[
        bool, typer.Option("--split-input-file", help="Treat the parts between // ----- apart.")
    ] = False,
    print_irdl: Annotated[
        bool, typer.Option("--print-irdl", help="Print the dialect's IRDL definition instead.")
    ] = False,
) -> None:
    """Verifies kiln IR, runs passes on it, and prints the result."""
    if print_irdl:
        print(irdl_definition())
        return
    text = decode_text(sys.stdin.buffer.read() if file == Path("-") else read_bytes(file), file)
    parts = re.split(r"(?m)^(?=// -----)", text) if split_input_file else [text]
    failed, lines_before = False, 0
    for part in parts:
        try:
            with concerning(file):
                print(_run("\n" * lines_before + part, passes or [], Target.named(target)))
        except NetkilnError as error:
            print(f"error: {error}", file=sys.stderr)
            failed = True
        lines_before += part.count("\n")
    raise typer.Exit(int(failed))


def _run(source: str, names: list[str], target: Target) -> Program:
    passes, program = named_passes(Options(target)), Program(source)
    verify(program)
    for name in names:
        require(name in passes, f"unknown pass {name!r}; use one of {quoted(passes, len(passes))}")
        passes[name](program)
        verify(program)
    return program


def main() -> None:
    try:
        app()
    except NetkilnError as error:
        sys.exit(f"error: {error}")

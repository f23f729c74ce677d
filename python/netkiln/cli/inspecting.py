"""`netkiln inspect`."""

from pathlib import Path
from typing import Annotated

import typer

import netkiln
from netkiln.artifact.vmfb import is_artifact
from netkiln.cli.describing import describe_artifact
from netkiln.cli.groups import with_option_groups
from netkiln.cli.reports import summary_lines, table_lines
from netkiln.cli.sources import ModelOptions, print_assumptions
from netkiln.support import require
from netkiln.support.installation import require_compiler
from netkiln.support.progress import showing

app = typer.Typer()


@app.command(epilog="Example: netkiln inspect model.pt --input x=1x3x224x224 --dot graph.svg")
@with_option_groups
def inspect(
    model: Annotated[Path, typer.Argument(help="A model, as for `compile`, or a .vmfb.")],
    source: ModelOptions,
    skip_ops: Annotated[
        list[str] | None, typer.Option("--skip-op", metavar="OPERATOR", help="Pass over these.")
    ] = None,
    max_feature_length: Annotated[
        int | None, typer.Option(help="Bounds the results of fb::lengths_range.")
    ] = None,
    stage: Annotated[
        str, typer.Option(help="source, or optimized: after fusion and layout assignment.")
    ] = "source",
    dot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the graph: .dot, .svg or .png.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Sums up a model and lists its nodes, or describes an artifact."""
    if is_artifact(model):
        require(
            source == ModelOptions() and not (skip_ops or dot or json) and stage == "source",
            f"{model} is an artifact; the options are for models",
        )
        describe_artifact(model)
        return
    require_compiler(f"{model} is not an artifact, and reading a model")
    with showing("reading the model"):
        report = netkiln.inspect(
            model,
            inputs=source.one_input_choice(),
            **source.keywords(),
            skip_ops=skip_ops or (),
            max_feature_length=max_feature_length,
            stage=stage,
        )
    if dot is not None:
        from netkiln.cli.drawing import save_drawing

        with showing("drawing"):
            save_drawing(report, dot)
    if json:
        print(report.to_json())
        return
    print(*summary_lines(report), "", sep="\n", flush=True)
    print_assumptions(report.assumptions)
    print(*table_lines(report.nodes, with_names=stage == "source"), sep="\n")

"""`netkiln inspect`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import netkiln
from netkiln.artifact.vmfb import is_artifact
from netkiln.cli.describing import describe_artifact
from netkiln.cli.groups import with_option_groups
from netkiln.cli.sources import ModelOptions, print_assumptions
from netkiln.support import is_fixed, require
from netkiln.support.errors import printable
from netkiln.support.progress import showing
from netkiln.support.report import NodeReport, Report, shape_text

app = typer.Typer()

_HEADINGS = "node", "operator", "results", "parameters", "multiply-adds"
_WIDEST_COLUMN, _MOST_SHAPES = 48, 3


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
    """Lists a model's nodes with their shapes and costs, or describes an artifact."""
    if is_artifact(model):
        require(
            source == ModelOptions() and not (skip_ops or dot or json) and stage == "source",
            f"{model} is an artifact; the options are for models",
        )
        describe_artifact(model)
        return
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
    print_assumptions(report.assumptions)
    _print_table([_HEADINGS, *map(_row, report.nodes)])
    for line in "", *_totals(report), *_obstacles(report):
        print(printable(line))


def _row(node: NodeReport) -> list[str]:
    shapes = [shape_text(spec) for spec in node.outputs.values() if spec]
    if len(shapes) > _MOST_SHAPES:
        shapes[_MOST_SHAPES:] = [f"and {len(shapes) - _MOST_SHAPES} more"]
    results = ", ".join([node.status] * (node.status != "ok") + shapes)
    counts = (f"{count:,}" if count else "" for count in (node.parameters, node.multiply_adds))
    return [printable(node.name), printable(node.operator), results, *counts]


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, "<<<>>", widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())


def _totals(report: Report) -> list[str]:
    boundary = [
        f"{role} {name!r}: {shape_text(spec)}"
        for role, specs in (("input", report.inputs), ("output", report.outputs))
        for name, spec in specs.items()
    ]
    statuses = Counter(node.status for node in report.nodes if node.status != "ok")
    others = ", ".join(f"{count} {status}" for status, count in statuses.items())
    power = (
        min((len(str(report.multiply_adds)) - 1) // 3, 4) if is_fixed(report.multiply_adds) else 0
    )
    rounded = f" ({report.multiply_adds / 1000**power:.1f} {' kMGT'[power]})" if power else ""
    return [
        *boundary,
        f"{len(report.nodes):,} nodes{f' ({others})' if others else ''}, "
        f"{report.parameters:,} parameters, {report.multiply_adds:,} multiply-adds{rounded}"
        + " in the known nodes"
        * bool(others),
    ]


def _obstacles(report: Report) -> list[str]:
    refusals = [f"  {node.place}: {node.reason}" for node in report.nodes if node.reason]
    unsupported = [f"  {operator}" for operator in report.unsupported]
    needs = [f"  {requirement}" for requirement in report.requirements]
    sections = (
        ("each run needs:", needs),
        ("refused:", refusals),
        ("unsupported operators:", unsupported),
    )
    return [line for title, lines in sections if lines for line in ("", title, *lines)]

"""A report as text: a summary, and a table of nodes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from netkiln.support import is_fixed
from netkiln.support.errors import printable
from netkiln.support.report import NodeReport, Report, shape_text

_HEADINGS = "node", "operator", "result", "shape", "parameters", "multiply-adds"
_ALIGNMENTS = "<<<<>>"
_WIDEST_PADDING, _MOST_SHAPES = 48, 3
_PARENTHESES = "--output takes each result's name, except those in parentheses."


def summary_lines(report: Report) -> list[str]:
    return [printable(line) for line in (*_totals(report), *_obstacles(report))]


def _totals(report: Report) -> Iterator[str]:
    for role, specs in ("input", report.inputs), ("output", report.outputs):
        yield from (f"{role} {name!r}: {shape_text(spec)}" for name, spec in specs.items())
    statuses = Counter(node.status for node in report.nodes if node.status != "ok")
    others = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    caveat = " in the known nodes" if others else ""
    size = f"{report.weight_bytes:,} bytes{_rounded(report.weight_bytes, 'B')}"
    yield f"weights: {report.parameters:,} parameters, {size}{caveat}"
    yield f"multiply-adds: {report.multiply_adds:,}{_rounded(report.multiply_adds)}{caveat}"
    yield f"nodes: {len(report.nodes):,}" + (f" ({others})" if others else ", all supported")


def _rounded(count: int, unit: str = "") -> str:
    power = min((len(str(count)) - 1) // 3, 4) if is_fixed(count) else 0
    return f" ({count / 1000**power:.1f} {' kMGT'[power]}{unit})" if power else ""


def _obstacles(report: Report) -> Iterator[str]:
    sections: dict[str, Sequence[object]] = {
        "unsupported operators:": report.unsupported,
        "refused:": [f"{node.place}: {node.reason}" for node in report.nodes if node.reason],
        "each run needs:": report.requirements,
    }
    for title, items in sections.items():
        if items:
            yield from ("", title, *(f"  {item}" for item in items))


def table_lines(nodes: Sequence[NodeReport], *, with_names: bool) -> list[str]:
    """A cell that is too wide pushes the rest of its row aside, so that no name is cut short."""
    rows = [_HEADINGS, *(row for node in nodes for row in _rows(node))]
    columns = [
        _padded(cells, side)
        for cells, side in zip(zip(*rows, strict=True), _ALIGNMENTS, strict=True)
        if with_names or cells[0] != "result"
    ]
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    if with_names and any(_cut_for(name, node) is None for node in nodes for name in node.outputs):
        lines += "", _PARENTHESES
    return lines


def _padded(cells: Sequence[str], side: str) -> list[str]:
    texts = list(map(printable, cells))
    width = min(max(map(len, texts)), _WIDEST_PADDING)
    return [f"{text:{side}{width}}" for text in texts]


def _rows(node: NodeReport) -> Iterator[tuple[str, ...]]:
    """One for each result. The tensors in a list share its name, and so its row."""
    results: dict[str, list[str]] = defaultdict(list)
    for name, spec in node.outputs.items():
        results[_cut_for(name, node) or f"({name})"] += [str(spec)] if spec else []
    status = [] if node.status == "ok" else [node.status]
    counts = [f"{count:,}" if count else "" for count in (node.parameters, node.multiply_adds)]
    for number, (name, shapes) in enumerate((results or {"": []}).items()):
        if len(shapes) > _MOST_SHAPES:
            shapes[_MOST_SHAPES:] = [f"and {len(shapes) - _MOST_SHAPES} more"]
        cells = name, ", ".join([*status, *shapes])
        yield ("", "", *cells, "", "") if number else (node.name, node.operator, *cells, *counts)


def _cut_for(result: str, node: NodeReport) -> str | None:
    if result in node.cuts:
        return result
    return next((name for name in node.cuts if result.startswith(f"{name}[")), None)

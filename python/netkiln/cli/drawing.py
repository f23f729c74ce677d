"""Draws a report with Graphviz."""

import html
from pathlib import Path

import graphviz

from netkiln.support import NetkilnError
from netkiln.support.errors import printable
from netkiln.support.files import replacing
from netkiln.support.report import NodeReport, Report, shape_text

_PICTURES = ".svg", ".png"
_FILLS = {
    "convolution": "#bcd7f5",
    "matmul": "#d3c8f2",
    "pooling": "#bfe6c8",
    "reduction": "#b9e8e4",
    "lookup": "#f5cfe6",
    "quantization": "#f8d2ab",
    "elementwise": "#fbf0b8",
    "movement": "#e6e6e6",
}
_OBSTACLE = {"fillcolor": "#c62828", "fontcolor": "white", "color": "#7f0000", "penwidth": "2"}
_UNKNOWN = {"fillcolor": "white", "fontcolor": "#777777", "style": "rounded,filled,dashed"}
_BOUNDARY = {"shape": "ellipse", "fillcolor": "white"}
_LONGEST_LINE, _MOST_SHAPES = 44, 4


def save_drawing(report: Report, path: Path) -> None:
    """A picture if the suffix asks for one, and otherwise DOT text."""
    graph, suffix = _graph(report), path.suffix.lower()
    try:
        contents = graph.pipe(suffix[1:]) if suffix in _PICTURES else graph.source.encode()
    except graphviz.ExecutableNotFound as error:
        raise NetkilnError(
            f"drawing {path} needs Graphviz's `dot`; install it, or write a .dot file"
        ) from error
    except graphviz.CalledProcessError as error:
        raise NetkilnError(f"Graphviz could not draw {path}: {error}") from error
    with replacing(path) as file:
        file.write(contents)


def _graph(report: Report) -> graphviz.Digraph:
    """Weights are left out. Boxes go by number, so that names appear only within labels."""
    graph = graphviz.Digraph(
        graph_attr={"ranksep": "0.22", "nodesep": "0.3"},
        node_attr={
            "shape": "box",
            "style": "rounded,filled",
            "color": "#666666",
            "fontname": "Helvetica",
            "fontsize": "10",
            "margin": "0.1,0.04",
            "height": "0.3",
        },
        edge_attr={"color": "#666666", "arrowsize": "0.6"},
    )
    writers: dict[str, str] = {}
    for number, (name, spec) in enumerate(report.inputs.items()):
        writers[name] = f"input{number}"
        graph.node(writers[name], _label(name, shape_text(spec)), **_BOUNDARY)
    for number, node in enumerate(report.nodes):
        box = f"node{number}"
        graph.node(box, _node_label(node), **_style(node))
        sources = dict.fromkeys(writers[name] for name in node.inputs if name in writers)
        graph.edges((source, box) for source in sources)
        writers |= dict.fromkeys(node.outputs, box)
    for number, (name, spec) in enumerate(report.outputs.items()):
        graph.node(f"output{number}", _label(name, shape_text(spec)), **_BOUNDARY)
        if name in writers:
            graph.edge(writers[name], f"output{number}")
    return graph


def _style(node: NodeReport) -> dict[str, str]:
    if node.status == "ok":
        return {"fillcolor": _FILLS[node.family]}
    return _UNKNOWN if node.status == "unknown" else _OBSTACLE


def _node_label(node: NodeReport) -> str:
    shapes = [shape_text(spec) for spec in node.outputs.values() if spec]
    if len(shapes) > _MOST_SHAPES:
        shapes[_MOST_SHAPES - 1 :] = [f"and {len(shapes) - _MOST_SHAPES + 1} more"]
    return _label(node.operator, node.name, *shapes, *[node.status] * (node.status != "ok"))


def _label(title: str, *lines: str) -> str:
    return f"<<b>{_escaped(title)}</b>{''.join(f'<br/>{_escaped(line)}' for line in lines)}>"


def _escaped(text: str) -> str:
    """Graphviz expands sequences such as `\\N` even in HTML, and rejects an empty element."""
    text = printable(text) or " "
    if len(text) > _LONGEST_LINE:
        text = f"{text[: _LONGEST_LINE // 3]}…{text[-2 * _LONGEST_LINE // 3 :]}"
    return html.escape(text).replace("\\", "\\\\")

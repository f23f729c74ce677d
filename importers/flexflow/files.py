"""Tells FlexFlow's text from the other things that are called FX text."""

import re
from pathlib import Path

from netkiln.importers.flexflow.graph import Graph
from netkiln.importers.flexflow.parser import parse
from netkiln.support import NetkilnError, concerning
from netkiln.support.files import decode_text, read_bytes, read_head

FILES = "a FlexFlow .ff file"

_PRINTOUTS = {
    r"graph\(\):(?!\s*%\S+ : \w)": "a printed torch.fx graph, which omits each module's settings",
    "ExportedProgram:": "a printed ExportedProgram",
    r"opcode +name +target": "a torch.fx graph printed as a table",
    r"(GraphModule\(|class \w+\(torch\.nn\.Module\):|def forward\(self)": "a printed GraphModule",
}
_INPUT_LINE = r"(?m)^\w+[,;] *[,;].*\b(INPUT|2050)\s*$"


def recognizes(path: Path) -> bool:
    head = read_head(path)
    return path.suffix.lower() == ".ff" or bool(_printout(head) or re.search(_INPUT_LINE, head))


def read_graph(path: Path) -> Graph:
    text = decode_text(read_bytes(path), path)
    if printout := _printout(text):
        raise NetkilnError(
            f"{path} is {printout}, not FlexFlow's .ff text. Give the PyTorch model itself to "
            "netkiln.load, or export it: to .pt2 with torch.export.save, to ONNX with "
            "torch.onnx.export, or to .ff with "
            "flexflow.torch.model.PyTorchModel(model).torch_to_file(path)"
        )
    with concerning(path):
        return parse(text)


def _printout(text: str) -> str | None:
    return next(
        (name for start, name in _PRINTOUTS.items() if re.match(rf"\s*{start}", text)), None
    )

"""Reads a model, with its local functions inlined and its external data left on disk."""

from pathlib import Path

import onnx
import onnx.parser
from google.protobuf.message import DecodeError

from netkiln._errors import NetkilnError, concerning, require
from netkiln._files import decode_text, read_bytes
from netkiln.importers.onnx.functions import inlined

FILES = "an .onnx file"

_TEXT = ".onnxtxt"


def recognizes(path: Path) -> bool:
    return path.suffix.lower() in (".onnx", _TEXT)


def read_model(path: Path) -> onnx.ModelProto:
    data = read_bytes(path)
    try:
        if path.suffix.lower() == _TEXT:
            model = onnx.parser.parse_model(decode_text(data, path))
        else:
            model = onnx.load_model_from_string(data)
    except onnx.parser.ParseError as error:
        detail = error.args[0].decode(errors="replace")
        raise NetkilnError(f"{path} is cut short, or is no ONNX model: {detail}") from error
    except DecodeError as error:
        raise NetkilnError(f"{path} is cut short, or is no ONNX model: {error}") from error
    require(model.graph.output, f"{path} is no ONNX model, or one without outputs")
    with concerning(path):
        return inlined(model)

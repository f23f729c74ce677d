"""Reads a model, with its local functions inlined and its external data left on disk."""

from pathlib import Path

import onnx
import onnx.parser
from google.protobuf.message import DecodeError, Message

from netkiln.importers.onnx.functions import inlined
from netkiln.support import NetkilnError, concerning, require
from netkiln.support.files import decode_text, read_bytes

FILES = "an .onnx file"

_TEXT = ".onnxtxt"
_PROSE = {"doc_string", "metadata_props", "producer_name", "producer_version"}


def recognizes(path: Path) -> bool:
    return path.suffix.lower() in (".onnx", _TEXT)


def read_model(path: Path, contents: bytes | None) -> onnx.ModelProto:
    data = read_bytes(path) if contents is None else contents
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
        _check_names(model)
        return inlined(model)


def _check_names(proto: Message) -> None:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    if isinstance(proto, onnx.TensorProto):  # listing its fields would copy its data
        values = [proto.name, *proto.external_data]
    else:
        values = [
            value
            for field, held in proto.ListFields()
            if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE) and field.name not in _PROSE
            for value in (held if field.is_repeated else [held])
        ]
    for value in values:
        if isinstance(value, bytes):
            raise NetkilnError(f"the name {value!r} is not UTF-8; rename it and export again")
        if isinstance(value, Message):
            _check_names(value)

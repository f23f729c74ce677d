"""Finds and parses a model's files."""

from pathlib import Path
from typing import Any

from google.protobuf import message, text_format

from netkiln.importers.caffe2.net import Net
from netkiln.importers.caffe2.schema import NetDef, numpy_dtype
from netkiln.support import NetkilnError, TensorSpec, concerning, require
from netkiln.support.files import decode_text, find_file, read_bytes, read_json
from netkiln.support.limits import MOST_NODES, check_limit

FILES = "a .pb, .pbtxt or .prototxt file, or a folder with a predict_net"
_SUFFIXES = (".pb", ".pbtxt", ".prototxt")
_OPERATOR_TAG = b"\x12"  # starts each operator of a binary net, and never occurs in text


def recognizes(path: Path) -> bool:
    if path.is_dir():
        return find_net(path, "predict_net") is not None
    return path.suffix.lower() in _SUFFIXES


def find_net(folder: Path, stem: str) -> Path | None:
    """Prefers the binary form, where a folder has both."""
    return next(filter(None, (find_file(folder, stem + suffix) for suffix in _SUFFIXES)), None)


def read_net(path: Path) -> Net:
    data = read_bytes(path)
    require(data, f"{path} is empty")
    proto = NetDef()
    try:
        if _OPERATOR_TAG in data:
            proto.ParseFromString(data)
        else:
            text_format.Parse(decode_text(data, path), proto)
    except message.DecodeError as error:
        raise NetkilnError(
            f"{path} is cut short, or is no Caffe2 net; if it was downloaded, download it again"
        ) from error
    except (text_format.ParseError, RecursionError) as error:
        raise NetkilnError(f"{path} is not a Caffe2 net in text form: {error!s:.300}") from error
    with concerning(path):
        check_limit(len(proto.op), MOST_NODES, "nodes")
    require(all(op.type for op in proto.op), f"{path} is no Caffe2 net: an operator has no type")
    return Net.from_proto(proto)


def read_value_info(folder: Path) -> dict[str, TensorSpec]:
    """The inputs, from the file that the model zoo ships beside each model."""
    if (path := find_file(folder, "value_info.json")) is None:
        return {}
    entries: Any = read_json(path)
    with concerning(path):
        try:
            return {
                name: TensorSpec(shape, numpy_dtype(data_type))
                for name, (data_type, shape) in entries.items()
            }
        except (AttributeError, TypeError, ValueError) as error:
            raise NetkilnError('expected the form {"data": [1, [1, 3, 224, 224]]}') from error

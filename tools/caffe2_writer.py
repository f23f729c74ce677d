"""Writes Caffe2 models, for the tests, the example and the benchmark."""

from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from numpy.typing import ArrayLike

from netkiln.importers.caffe2.schema import NetDef
from netkiln.support import is_float

_FILLS = {
    "float32": "GivenTensorFill",
    "float64": "GivenTensorDoubleFill",
    "int32": "GivenTensorIntFill",
    "int64": "GivenTensorInt64Fill",
    "bool": "GivenTensorBoolFill",
}


class Caffe2Writer:
    """A predict net and its init net under construction. Blobs are their names."""

    def __init__(self) -> None:
        self.predict, self.init = NetDef(), NetDef()

    def op(self, type: str, *inputs: str, out: str | list[str] = "", **arguments: Any) -> str:
        """Appends an operator, and returns its first output."""
        name = out or f"{type.lower()}{len(self.predict.op)}"
        return add_operator(self.predict, type, inputs, name, **arguments)

    def weight(self, values: ArrayLike, name: str = "") -> str:
        array, name = np.asarray(values), name or f"w{len(self.init.op)}"
        if array.dtype == np.uint8:
            fill, contents = "GivenTensorByteStringToUInt8Fill", np.array([array.tobytes()], object)
        else:
            fill, contents = _FILLS[array.dtype.name], array.ravel()
        return add_operator(self.init, fill, (), name, shape=array.shape, values=contents)

    def save(self, folder: Path, *outputs: str, text: bool = False) -> Path:
        """Returns the folder, which `netkiln.load` takes."""
        self.predict.external_output[:] = outputs
        folder.mkdir(parents=True, exist_ok=True)
        for stem, net in ("predict_net", self.predict), ("init_net", self.init):
            if net.op and text:
                (folder / f"{stem}.pbtxt").write_text(text_format.MessageToString(net), "utf-8")
            elif net.op:
                (folder / f"{stem}.pb").write_bytes(net.SerializeToString())
        return folder


def add_operator(
    net: Any, type: str, inputs: tuple[str, ...], out: str | list[str], /, **arguments: Any
) -> str:
    op = net.op.add(type=type, input=inputs, output=[out] if isinstance(out, str) else out)
    if "engine" in arguments:
        op.engine = arguments.pop("engine")
    for name, value in arguments.items():
        op.arg.add(name=name, **_argument_fields(value))
    return str(op.output[0])


def _argument_fields(value: Any) -> dict[str, Any]:
    if isinstance(value, NetDef):
        return {"n": value}
    if isinstance(value, str | bytes):
        return {"s": value.encode() if isinstance(value, str) else value}
    array = np.asarray(value)
    if array.dtype == object:
        return {"strings": array.tolist()}
    if is_float(array.dtype) and array.size:
        return {"floats" if array.ndim else "f": array.tolist()}
    return {"ints" if array.ndim else "i": array.astype(np.int64).tolist()}

"""One subpackage per format. Each reads a model and emits kiln IR through the builder."""

from importlib import import_module
from pathlib import Path

from netkiln._errors import NetkilnError, quoted, require
from netkiln.importers.request import Format, Imported, Request

__all__ = ["Imported", "Request", "import_model"]

# Each is imported only once those before it have not recognized a file, which saves start-up time.
_FORMATS = "caffe2", "nnef", "fx", "onnx", "torchscript"


def import_model(request: Request, format: str | None) -> Imported:
    path = request.model
    require(path.exists(), f"{path} does not exist")
    require(
        format in (None, *_FORMATS), f"unknown format {format!r}; use one of {quoted(_FORMATS)}"
    )
    format = format or _recognized(path)
    require(format == "fx" or not request.overrides, f"{path} leaves out nothing to override")
    return _importer(format).import_model(request)


def _importer(format: str) -> Format:
    return import_module(f"{__name__}.{format}")


def _recognized(path: Path) -> str:
    for format in _FORMATS:
        if _importer(format).recognizes(path):
            return format
    known = "; ".join(f"{format}: {_importer(format).FILES}" for format in _FORMATS)
    raise NetkilnError(
        f"cannot tell the format of {path} ({known}); if it is one of these, name it with "
        "format= (--format)"
    )

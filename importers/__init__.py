"""One subpackage per format. Each reads a model and emits kiln IR through the builder."""

from pathlib import Path

from netkiln._errors import NetkilnError, quoted, require
from netkiln.importers import caffe2, fx, nnef, torchscript
from netkiln.importers.request import Format, Imported, Request

__all__ = ["Imported", "Request", "import_model"]

_FORMATS: dict[str, Format] = {"caffe2": caffe2, "nnef": nnef, "fx": fx, "torchscript": torchscript}


def import_model(request: Request, format: str | None) -> Imported:
    path = request.model
    require(path.exists(), f"{path} does not exist")
    require(
        format in (None, *_FORMATS), f"unknown format {format!r}; use one of {quoted(_FORMATS)}"
    )
    importer = _FORMATS[format] if format else _recognized(path)
    require(importer is fx or not request.overrides, f"{path} leaves out nothing to override")
    return importer.import_model(request)


def _recognized(path: Path) -> Format:
    for importer in _FORMATS.values():
        if importer.recognizes(path):
            return importer
    known = "; ".join(f"{name}: {importer.FILES}" for name, importer in _FORMATS.items())
    raise NetkilnError(
        f"cannot tell the format of {path} ({known}); if it is one of these, name it with "
        "format= (--format)"
    )

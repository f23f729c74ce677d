"""One subpackage per format. Each reads a model and emits kiln IR through the builder."""

from netkiln._errors import NetkilnError, quoted, require
from netkiln.dialect import Program
from netkiln.importers import caffe2, nnef
from netkiln.importers.request import Format, Request

__all__ = ["Request", "import_model"]

_FORMATS: dict[str, Format] = {"caffe2": caffe2, "nnef": nnef}


def import_model(request: Request, format: str | None) -> Program:
    path = request.model
    require(path.exists(), f"{path} does not exist")
    if format is not None:
        require(format in _FORMATS, f"unknown format {format!r}; use one of {quoted(_FORMATS)}")
        return _FORMATS[format].import_model(request)
    for importer in _FORMATS.values():
        if importer.recognizes(path):
            return importer.import_model(request)
    known = "; ".join(f"{name}: {importer.FILES}" for name, importer in _FORMATS.items())
    raise NetkilnError(
        f"cannot tell the format of {path} ({known}); if it is one of these, name it with "
        "format= (--format)"
    )

"""One subpackage per format. Each reads a model and emits kiln IR through the builder."""

from importlib import import_module
from pathlib import Path
from typing import NoReturn

from netkiln.dialect.tying import bound_symbols, tie_state
from netkiln.importers.names import how_to_give_shape
from netkiln.importers.request import Format, Imported, Request
from netkiln.importers.state_dict import is_state_dict
from netkiln.support import NetkilnError, concerning, quoted, require
from netkiln.support.errors import require_choice
from netkiln.support.files import accessing
from netkiln.support.limits import within_means

# Each is imported only once those before it have not recognized a file, which saves start-up time.
_FORMATS = "caffe2", "nnef", "flexflow", "onnx", "export", "torchscript"


def import_model(request: Request) -> Imported:
    path, format = request.model, _settled_format(request)
    takes_overrides = format == "flexflow"
    require(takes_overrides or not request.overrides, f"{path} leaves out nothing to override")
    for name in request.numbers:
        problem = f"input {name!r} is a number; {how_to_give_shape(name)}"
        require(format in ("export", "torchscript"), problem)
    with within_means(path):
        imported = _importer(format).import_model(request)
    with concerning(path):
        bound_symbols(imported.program, request.bounds)
        if request.state:
            tie_state(imported.program, request.state)
    return imported


def _settled_format(request: Request) -> str:
    path, format = request.model, request.format
    if request.contents is not None and format:
        return format
    with accessing(path, "read"):
        require(path.exists(), f"{path} does not exist")
    if format is not None:
        require_choice(format, (*_FORMATS, "fx"), "format")
    if format == "fx":  # both hold a graph of torch.fx
        format = "export" if _importer("export").recognizes(path) else "flexflow"
    _refuse_swapped(request)
    return format or _format_of(path) or _refuse_unknown(path)


def _importer(format: str) -> Format:
    return import_module(f"{__name__}.{format}")


def _format_of(path: Path) -> str | None:
    return next((format for format in _FORMATS if _importer(format).recognizes(path)), None)


def _refuse_swapped(request: Request) -> None:
    """Caffe2's two nets differ only in their contents, so its importer sees to those."""
    model, weights = request.model, request.weights
    if isinstance(weights, Path) and is_state_dict(model) and not is_state_dict(weights):
        require(not _format_of(weights), f"{model} holds weights, and {weights} a model; swap them")


def _refuse_unknown(path: Path) -> NoReturn:
    require(
        not is_state_dict(path),
        f"{path} holds weights but no graph; name the model, and pass this as weights= (--weights)",
    )
    with accessing(path, "list"):
        entries = sorted(path.iterdir()) if path.is_dir() else []
    models = [str(entry) for entry in entries if _format_of(entry) and not is_state_dict(entry)]
    require(not models, f"{path} is a folder; name the model in it: {quoted(models)}")
    known = "; ".join(f"{format}: {_importer(format).FILES}" for format in _FORMATS)
    raise NetkilnError(
        f"cannot tell the format of {path} ({known}). If it is text, save it as UTF-8; or name "
        "the format with format= (--format)"
    )

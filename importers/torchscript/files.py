"""Finds the graph and the weights, in an archive or in text beside a state_dict."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netkiln.importers.seeding import drawn
from netkiln.importers.state_dict import is_torchscript, read_state_dict
from netkiln.importers.torchscript.archive import read_archive
from netkiln.importers.torchscript.literals import declared_spec, is_tensor_type
from netkiln.importers.torchscript.parser import parse
from netkiln.importers.torchscript.script import Module, Script
from netkiln.support import Array, NetkilnError, concerning, require
from netkiln.support.files import decode_text, read_bytes, read_head, refuse_lfs_pointer
from netkiln.support.specs import Seeded

FILES = "a .pt archive or a printed graph"

_ARCHIVE_SUFFIXES = ".pt", ".pth", ".ptl"


def recognizes(path: Path) -> bool:
    is_archive = path.is_file() and (
        path.suffix.lower() in _ARCHIVE_SUFFIXES or is_torchscript(path)
    )
    return is_archive or bool(re.match(r"(\s*#.*\n)*\s*graph\(", read_head(path)))


def read_script(path: Path, weights: Path | Seeded | None, contents: bytes | None) -> Script:
    if contents is not None or is_torchscript(path):
        require(not isinstance(weights, Path), f"{path} holds its own weights; give no others")
        return read_archive(path, contents)
    refuse_lfs_pointer(path)
    require(
        path.suffix.lower() not in _ARCHIVE_SUFFIXES and not zipfile.is_zipfile(path),
        f"{path} is not a whole TorchScript archive. If torch.save wrote it, it has weights but no "
        "graph; build the model, and give it to netkiln.load or save it with torch.export.save",
    )
    text = decode_text(read_bytes(path), path)
    state_dict = read_state_dict(weights) if isinstance(weights, Path) else weights
    with concerning(path):
        return Script(parse(text), _module("", state_dict))


def _module(prefix: str, state_dict: Mapping[str, Array] | Seeded | None) -> Module:
    """A module in eval mode, of which only the tensors are known."""

    def read(name: str, type: str) -> Any:
        key = prefix + name
        if type.startswith("__torch__."):
            return _module(f"{key}.", state_dict)
        if (name, type) == ("training", "bool") or type == "NoneType":
            return False if type == "bool" else None
        require(
            is_tensor_type(type.rstrip("?")),
            f"the text lacks the value of {key!r}, which is no tensor; compile the .pt archive",
        )
        if isinstance(state_dict, Mapping):
            found = key in state_dict or type.endswith("?")
            require(found, f"the weights have no {key!r}")
            return state_dict.get(key)
        if state_dict is not None and (spec := declared_spec(type)):
            return drawn(key, spec)
        raise NetkilnError(f"the text lacks {key!r}; give a state_dict with weights= (--weights)")

    return Module(read)

"""Packs the part of the installed package that runs artifacts into a wheel of its own."""

import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from wheel.wheelfile import WheelFile

from netkiln.support import NetkilnError
from netkiln.support.files import accessing, read_bytes, replacing
from netkiln.support.installation import DISTRIBUTION, RUNTIME_DISTRIBUTION

_PACKAGE = Path(__file__).parents[1]
_FILES = "__init__.py", "py.typed"
_SUBPACKAGES = "support", "artifact", "runtime", "cli"
_DEPENDENCIES = "iree-base-runtime", "ml-dtypes", "numpy", "rich", "typer"
_SHARED_FIELDS = "Version", "License-Expression", "License-File", "Requires-Python"
_COMMAND, _TAG = "netkiln", "py3-none-any"


def write_runtime_wheel(folder: Path) -> Path:
    try:
        installed = metadata.distribution(DISTRIBUTION)
    except metadata.PackageNotFoundError as error:
        raise NetkilnError("the wheel needs netkiln's metadata; install it with pip") from error
    stem = f"{RUNTIME_DISTRIBUTION.replace('-', '_')}-{installed.version}"
    members = {f"netkiln/{x.relative_to(_PACKAGE).as_posix()}": read_bytes(x) for x in _sources()}
    members |= {f"{stem}.dist-info/{name}": text.encode() for name, text in _records(installed)}
    path = folder / f"{stem}-{_TAG}.whl"
    with accessing(path, "write"), tempfile.TemporaryDirectory() as scratch:
        folder.mkdir(parents=True, exist_ok=True)
        # WheelFile reads the file's name, and so cannot write to the draft of `replacing`.
        with WheelFile(draft := Path(scratch, path.name), "w") as wheel:
            for name, contents in members.items():
                wheel.writestr(name, contents)
        with replacing(path) as file:
            file.write(draft.read_bytes())
    return path


def _sources() -> Iterator[Path]:
    yield from (_PACKAGE / name for name in _FILES)
    for name in _SUBPACKAGES:
        yield from sorted((_PACKAGE / name).rglob("[!.]*.py"))


def _records(installed: metadata.Distribution) -> Iterator[tuple[str, str]]:
    """The files of the wheel's `.dist-info`, by name."""
    for name in installed.metadata.get_all("License-File") or ():
        if (licence := installed.read_text(f"licenses/{name}")) is None:
            raise NetkilnError(f"this installation lacks its {name}; install netkiln again")
        yield f"licenses/{name}", licence
    command = installed.entry_points.select(group="console_scripts")[_COMMAND]
    yield "entry_points.txt", f"[console_scripts]\n{command.name} = {command.value}\n"
    yield "WHEEL", f"Wheel-Version: 1.0\nGenerator: netkiln\nRoot-Is-Purelib: true\nTag: {_TAG}\n"
    yield "METADATA", "".join(f"{field}: {value}\n" for field, value in _fields(installed))


def _fields(installed: metadata.Distribution) -> Iterator[tuple[str, str]]:
    yield "Metadata-Version", "2.4"
    yield "Name", RUNTIME_DISTRIBUTION
    yield "Summary", "Runs the artifacts that netkiln compiles"
    for field in _SHARED_FIELDS:
        yield from ((field, value) for value in installed.metadata.get_all(field) or ())
    for requirement in map(Requirement, installed.requires or ()):
        is_optional = "extra" in str(requirement.marker)
        if canonicalize_name(requirement.name) in _DEPENDENCIES and not is_optional:
            yield "Requires-Dist", str(requirement)

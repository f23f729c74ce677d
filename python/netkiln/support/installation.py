"""Whether this installation has the compiler, or only runs artifacts."""

from functools import cache
from importlib import metadata
from importlib.util import find_spec

from netkiln.support.errors import require

DISTRIBUTION, RUNTIME_DISTRIBUTION = "netkiln", "netkiln-runtime"


def has_compiler() -> bool:
    return bool(find_spec("netkiln.api") and find_spec("iree.compiler"))


def require_compiler(purpose: str) -> None:
    require(
        not _is_mixed(),
        f"{DISTRIBUTION} and a different build of {RUNTIME_DISTRIBUTION} are both installed, and "
        f"their files clash; run `pip uninstall {DISTRIBUTION} {RUNTIME_DISTRIBUTION}`, and then "
        f"install only {DISTRIBUTION}, which also runs artifacts",
    )
    require(
        has_compiler(),
        f"{purpose} needs the compiler, but this installation only runs artifacts; "
        "use a full installation of netkiln, from `pip install .` in its clone",
    )


@cache
def _is_mixed() -> bool:
    """pip lets one distribution overwrite another's files, which is harmless if they are equal."""
    try:
        return not _modules_of(RUNTIME_DISTRIBUTION) <= _modules_of(DISTRIBUTION)
    except metadata.PackageNotFoundError:
        return False


def _modules_of(distribution: str) -> set[tuple[str, str]]:
    files = metadata.files(distribution) or ()
    return {(str(file), file.hash.value) for file in files if file.hash and file.suffix == ".py"}

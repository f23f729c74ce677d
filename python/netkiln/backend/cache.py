"""Keeps compiled artifacts on disk, under a digest of all that determines them."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import platformdirs

import netkiln
from netkiln.dialect import Program
from netkiln.pipelines import Options, compile_program
from netkiln.runtime.session import Session
from netkiln.support import NetkilnError
from netkiln.support.dtypes import buffer_of

_MOST_BYTES = 8 << 30


def folder() -> Path:
    return Path(os.environ.get("NETKILN_CACHE") or platformdirs.user_cache_path("netkiln"))


def session_for(program: Program, options: Options, threads: int) -> Session:
    """An entry that is missing or damaged is compiled, and one that cannot be saved still runs."""
    path = folder() / f"{_digest(program, options)}.vmfb"
    with suppress(NetkilnError, OSError):
        session = Session(path, threads=threads)
        with suppress(OSError):
            os.utime(path)
        return session
    artifact = compile_program(program, options)
    with suppress(NetkilnError, OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)  # it holds weights, and code to run
        artifact.save(path)
        _prune()
    return Session(artifact, threads=threads)


def _digest(program: Program, options: Options) -> str:
    digest = hashlib.sha256(repr((_compiler(), options)).encode() + program.bytecode())
    for name in sorted(program.weights):
        digest.update(buffer_of(program.weights[name]).data)
    return digest.hexdigest()


@cache
def _compiler() -> tuple[str, ...]:
    """By its source, since two checkouts may have one version number."""
    root, digest = Path(netkiln.__file__).parent, hashlib.sha256()
    for part in sorted(path for path in root.iterdir() if path.is_dir()):
        for source in sorted(part.resolve().rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest(), version("iree-base-compiler"), np.__version__


def _prune() -> None:
    """Those that have gone unused the longest go first."""
    entries = sorted(folder().glob(f"{'[0-9a-f]' * 64}.vmfb"), key=lambda x: -x.stat().st_mtime)
    total = 0
    for at, entry in enumerate(entries):
        total += entry.stat().st_size
        if at and total > _MOST_BYTES:
            entry.unlink()

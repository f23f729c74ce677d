"""External weights, as an IREE parameter archive.

A weight's key is a digest of its contents. So equal weights are stored once, and not even a stock
IREE tool can run an artifact with the weights of another.
"""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import iree.runtime as rt
import numpy as np

from netkiln._errors import NetkilnError, require
from netkiln._files import refuse_lfs_pointer
from netkiln._specs import Array, TensorSpec

SCOPE = "model"
_DIGITS = 32


def key_of(weight: Array) -> str:
    digest = hashlib.sha256(str(TensorSpec.of(weight)).encode())
    digest.update(np.ascontiguousarray(weight).data)
    return digest.hexdigest()[:_DIGITS]


def fingerprint(keys: Iterable[str]) -> str:
    return hashlib.sha256("".join(sorted(keys)).encode()).hexdigest()[:_DIGITS]


def archive_beside(artifact: Path) -> Path:
    return artifact.with_suffix(".irpa")


def index_of(weights: Mapping[str, Array]) -> rt.ParameterIndex:
    index = rt.ParameterIndex()
    for key, weight in weights.items():
        index.add_buffer(key, weight)
    return index


def write_archive(weights: Mapping[str, Array], path: str) -> None:
    try:
        index_of(weights).create_archive_file(path)
    except (RuntimeError, ValueError, IndexError) as error:
        raise OSError(str(error)) from error


def map_archive(artifact: Path, expected_fingerprint: str) -> rt.ParameterIndex:
    path, index = archive_beside(artifact), rt.ParameterIndex()
    require(path.exists(), f"its weights are external, and {path} is missing; copy both files")
    refuse_lfs_pointer(path)
    try:
        index.load(str(path), mmap=True)
    except (RuntimeError, ValueError, IndexError) as error:
        raise NetkilnError(f"{path} is cut short, or is no parameter archive") from error
    require(
        fingerprint(key for key, _ in index.items()) == expected_fingerprint,
        f"{path} holds the weights of another artifact; copy both files again",
    )
    return index
